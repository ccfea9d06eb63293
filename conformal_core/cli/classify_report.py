"""Summarise a classifier's answers for the terminal, as JSON, and as CSV."""

import csv
import io
import json
from pathlib import Path
from typing import Any

from conformal_core.cli.terminal import counted, percent, say, show_json, show_table
from conformal_core.data.batch import Tracks
from conformal_core.files import writing
from conformal_core.study.metrics import sprt_errors, wilson
from conformal_core.tracks.classifier import TrackClassifier
from conformal_core.tracks.results import TrackResult
from conformal_core.types import Bools, ConformalError

RATES = {
    "sprt_error": "SPRT error",
    "error": "error",
    "multi_label": "multi-label",
    "empty": "empty",
}


def summarize(result: TrackResult, classifier: TrackClassifier, tracks: Tracks) -> dict[str, Any]:
    sizes = result.sets.sum(axis=1)
    wrong, promised = sprt_errors(classifier, tracks, result.truth)
    events = {
        "sprt_error": wrong,
        "error": result.errors,
        "multi_label": sizes > 1,
        "empty": sizes == 0,
    }
    classes: dict[Any, dict[str, Any]] = {}
    for column, label in enumerate(result.labels):
        own = result.truth == column
        rates = {name: _rate(happened[own]) for name, happened in events.items()}
        classes[label] = {"tracks": int(own.sum()), **rates}

    def mean(values: Any) -> float | None:
        return float(values.mean()) if len(values) else None

    limits = zip("ab", classifier.thresholds or (), strict=False)
    return {
        "tracks": len(result),
        "error": {label: rates["error"]["rate"] for label, rates in classes.items()},
        "multi_label": mean(sizes > 1),
        "empty": mean(sizes == 0),
        "measurements": mean(result.measurements),
        "answers": {
            f'only "{label}"': int((result.sets[:, column] & (sizes == 1)).sum())
            for column, label in enumerate(result.labels)
        }
        | {"multi-label": int((sizes > 1).sum()), "empty": int((sizes == 0).sum())},
        "set_size": mean(sizes),
        "overall_error": mean(result.errors[result.truth >= 0]),
        "track_length": mean(tracks.lengths),
        "undecided": int((~result.decided).sum()),
        "sprt_error": {label: rates["sprt_error"]["rate"] for label, rates in classes.items()},
        "sprt_promise": promised,
        "classes": classes,
        "thresholds": {
            name: limit if abs(limit) < float("inf") else None for name, limit in limits
        },
        "guarantee": None if result.caveats else classifier.epsilon,
        "caveats": result.caveats,
        "needed": {_words(category): count for category, count in classifier.needed.items()},
        "settings": result.settings,
    }


def _words(category: Any) -> str:
    return " / ".join(map(str, category)) if isinstance(category, tuple) else str(category)


def _rate(events: Bools) -> dict[str, Any]:
    if not len(events):
        return {"rate": None, "interval": None}
    return {"rate": float(events.mean()), "interval": wilson(int(events.sum()), len(events))}


def show(summary: dict[str, Any], file: str, as_json: bool) -> None:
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
        say(f"{counted(summary['late_rows'], 'row')} left out, of tracks answered earlier.")
    for category, count in summary["needed"].items():
        say(f'"{category}" stays in every set, and needs {counted(count, "more labelled track")}.')
    for caveat in summary["caveats"]:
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


def as_csv(result: TrackResult, earlier: Path | None = None) -> str:
    """One row a track, after those of an `earlier` output that have not been answered again."""
    header = ["track", "label", "set", "best", *(f"p_{label}" for label in result.labels)]
    header += ["confidence", "credibility", "measurements", "decided", "audit"]
    rows = []
    for number, name in enumerate(result.ids or []):
        answer, truth = result[number], result.truth[number]
        kept = [label for label in result.labels if label in answer.labels]
        cells = [
            name,
            result.labels[truth] if truth >= 0 else None,
            json.dumps(kept, ensure_ascii=False),
        ]
        cells += [answer.best, *answer.p_values.values(), answer.confidence, answer.credibility]
        cells += [answer.measurements, answer.decided, answer.audit]
        rows.append(dict(zip(header, cells, strict=True)))
    text = writing.as_csv(rows, header)
    if earlier is None:
        return text
    first, *new = csv.reader(io.StringIO(text))
    old = list(csv.reader(io.StringIO(earlier.read_text(encoding="utf-8-sig", errors="replace"))))
    if old[:1] not in ([], [first]):
        raise ConformalError(f"{earlier} is not this state's output, so answers cannot be added.")
    # Only the last track is ever answered again. Any other repeat is an id used anew.
    if len(old) > 1 and old[-1][:1] in [row[:1] for row in new]:
        old.pop()
    csv.writer(joined := io.StringIO()).writerows([first, *old[1:], *new])
    return joined.getvalue()
