"""Say how a classifier answered."""

from typing import Any

from conformal_core.cli.terminal import say, show_json, show_table
from conformal_core.files.classifying import FileAnswers
from conformal_core.types import counted, percent

RATES = {
    "sprt_error": "SPRT error",
    "error": "error",
    "multi_label": "multi-label",
    "empty": "empty",
}


def show(found: FileAnswers, file: str, as_json: bool) -> None:
    summary = found.result.summary()
    summary |= {"late_rows": found.late_rows, "positive_llr": found.positive_llr}
    summary |= {"late_labels": len(found.news.labels), "unlearned": found.news.unlearned}
    summary["notes"] = found.remarks
    if as_json:
        show_json(summary)
        return
    settings = summary["settings"]
    measure = settings["measure"].partition("(")[0]
    say(f"{file}: {counted(summary['tracks'], 'track')}, scored by {measure}.")
    if summary["positive_llr"] is not None:
        say(f'A positive ratio is taken to favour "{summary["positive_llr"]}".')
    if summary["overall_error"] is not None:
        rows = [
            [str(label), f"{rates['tracks']:,}", *(_cell(rates[name]) for name in RATES)]
            for label, rates in summary["classes"].items()
        ]
        show_table([["label", "tracks", *RATES.values()], *rows])
        promises = " and ".join(dict.fromkeys(map(percent, summary["sprt_promise"])))
        say(f"Rates are in percent, with 95% intervals. Wald's SPRT promises {promises}.")
    if summary["tracks"]:
        answers = ", ".join(f"{count:,} {answer}" for answer, count in summary["answers"].items())
        error = summary["overall_error"]
        say(
            f"Answers: {answers}." + ("" if error is None else f" Overall error: {percent(error)}.")
        )
        say(
            f"The mean answer holds {summary['set_size']:.2f} labels and uses "
            f"{summary['measurements']:.1f} of {summary['track_length']:.1f} measurements."
        )
    sizes = [rates["tracks"] for rates in summary["classes"].values()]
    if (
        len(sizes) > 2
        and 0 < min(sizes) < 100
        and summary["set_size"] > 2
        and settings["taxonomy"] != "pooled"
    ):
        say("With few labelled tracks a class, sets stay large. --taxonomy pooled needs far fewer.")
    if summary["undecided"]:
        say(f"{counted(summary['undecided'], 'track')} too short to score got every label.")
    if summary["skipped"]:
        say(f"{counted(summary['skipped'], 'row')} left out for a missing value.")
    if summary["late_rows"]:
        say(f"{counted(summary['late_rows'], 'row')} left out, of tracks answered long before.")
    if summary["late_labels"]:
        say(f"{counted(summary['late_labels'], 'label')} came late, or corrected an earlier one.")
    if unlearned := summary["unlearned"]:
        named = ", ".join(unlearned[:5])
        say(f"{len(unlearned):,} came too late to be learned (see max_pending): {named}.")
    for remark in found.remarks:
        say(remark)
    for category, count in summary["needed"].items():
        say(f'"{category}" stays in every set, and needs {counted(count, "more labelled track")}.')
    for number in summary["drifts"]:
        say(f"The tracks drifted after about {number:,} in all, so it has calibrated afresh.")
    for caveat in found.result.withheld:
        say(f"No guarantee can be given. {caveat}")
    if rates := summary["guarantee"]:
        taxonomy = settings["taxonomy"]
        scope = {"label": "in each class", "pooled": "overall"}.get(taxonomy, "in each category")
        bound = ", ".join(f'{percent(rate)} for "{label}"' for label, rate in rates.items())
        bound = percent(max(rates.values())) if len(set(rates.values())) == 1 else bound
        say(f"If the tracks are exchangeable, the error {scope} is at most {bound}.")


def _cell(rate: dict[str, Any]) -> str:
    if rate["rate"] is None:
        return "-"
    low, high = rate["interval"]
    return f"{100 * rate['rate']:.1f} ({100 * low:.1f}-{100 * high:.1f})"
