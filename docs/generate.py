"""Fill the parts of the docs that come from the code. `make docs` runs this."""

import inspect
import re
from pathlib import Path

import conformal_core as cc
from conformal_core import checks, cli, study
from conformal_core.cli.plugins import facts
from conformal_core.files import changes, classifying, monitoring
from conformal_core.interfaces import KINDS
from conformal_core.plugin.registry import registry

ROOT = Path(__file__).parents[1]
MARKED = re.compile(r"(<!-- generated: (\S+) -->\n).*?(<!-- end -->)", re.S)
HEADINGS = [
    "Likelihoods",
    "Measures",
    "Taxonomies",
    "Betting functions",
    "Forecasters",
    "Scenarios",
    "Detectors",
    "Predictors",
    "Metrics",
]
PUBLIC = [
    cc.Monitor,
    cc.Alarm,
    cc.Trace,
    cc.martingale,
    cc.changepoints,
    cc.Changepoint,
    cc.Changepoints,
    cc.TrackClassifier,
    cc.Prediction,
    cc.TrackResult,
    cc.load,
    cc.resolve,
    cc.component,
    monitoring.monitor_file,
    monitoring.Columns,
    classifying.classify_file,
    classifying.Columns,
    changes.changes_in_file,
    study.compare,
    study.reproduce,
    study.Comparison,
    study.likelihood_ratio_benchmark,
    study.Scenario,
    study.Stream,
    study.TrackSet,
    study.Detector,
    study.Context,
    study.Predictor,
    study.Metric,
    study.StreamOutcome,
    study.TrackOutcome,
    study.Ratio,
    study.read_table,
    study.read_marks,
    study.read_tracks,
    cc.Likelihood,
    cc.NonconformityMeasure,
    cc.AnytimeMeasure,
    cc.FullMeasure,
    cc.Taxonomy,
    cc.BettingFunction,
    cc.Forecaster,
    cc.Series,
    cc.Change,
    cc.Tracks,
    cc.Scores,
    cc.Setting,
    cc.register,
    checks.check,
    checks.as_test,
    cc.number,
    cc.integer,
    cc.numbers,
    cc.flag,
    cc.array,
    cc.kernel,
    cc.helper,
]
INTERNAL = {"saved", "restore", "answer", "config", "columns", "count", "index"}


def prose(thing):
    """A docstring as Markdown, with its Args or Attributes as a list."""
    text = re.sub(r"^(Args|Attributes):$", "", inspect.getdoc(thing) or "", flags=re.M)
    return re.sub(r"\n{3,}", "\n\n", re.sub(r"^    (\w+):", r"- `\1`:", text, flags=re.M))


def call(name, function):
    signature = inspect.signature(function)
    bare = [
        p.replace(annotation=p.empty) for p in signature.parameters.values() if p.name != "self"
    ]
    return f"`{name}{inspect.Signature(bare)}`"


def plugins():
    for kind, heading in zip(KINDS, HEADINGS, strict=True):
        yield f"### {heading}"
        for entry in registry().entries.values():
            if (entry.kind, entry.package) == (kind, "conformal_core"):
                yield f"**`{facts(entry)['spec']}`**\n\n{prose(entry.plugin)}"


def python():
    for thing in PUBLIC:
        is_called = not inspect.isclass(thing) or thing in (cc.Monitor, cc.TrackClassifier)
        yield f"### {thing.__name__}"
        yield from [call(thing.__name__, thing)] if is_called else []
        yield prose(thing)
        yield from [prose(thing.__init__).strip()] if is_called and inspect.isclass(thing) else []
        for name in dir(thing) if inspect.isclass(thing) else ():
            member = getattr(thing, name)
            is_method = inspect.isfunction(member) or inspect.ismethod(member)
            is_public = (
                name[0] != "_" and name not in INTERNAL and (name != "of" or thing is study.Metric)
            )
            if is_public and (is_method or isinstance(member, property)) and prose(member):
                title = call(f".{name}", member) if is_method else f"`.{name}`"
                yield f"**{title}**\n\n{prose(member)}"


def commands(group=None, prefix="conformal"):
    for name, command in (group or cli.application(*cli.SETTINGS)).commands.items():
        if hasattr(command, "commands"):
            yield from commands(command, f"{prefix} {name}")
            continue
        yield f"### {prefix} {name}\n\n{command.help}"
        rows = ["| Option | Meaning | Default |", "|---|---|---|"]
        for option in command.params:
            names = " / ".join(option.opts + option.secondary_opts)
            words = f"{names} {option.metavar or ''}" if names[0] == "-" else names.upper()
            is_plain = isinstance(option.default, str | int | float) and option.default is not False
            default = option.default if is_plain else ""
            rows.append(f"| `{words.strip()}` | {option.help} | {default} |")
        yield "\n".join(rows)


def filled(page):
    def fill(found):
        makers = {"plugins": plugins, "python": python, "commands": commands}
        if found[2] in makers:
            return f"{found[1]}\n" + "\n\n".join(makers[found[2]]()) + f"\n\n{found[3]}"
        language = "toml" if found[2].endswith(".toml") else "python"
        source = (ROOT / found[2]).read_text(encoding="utf-8")
        return f"{found[1]}```{language}\n{source}```\n{found[3]}"

    return MARKED.sub(fill, page)


if __name__ == "__main__":
    for path in (ROOT / "docs").glob("*.md"):
        path.write_text(filled(path.read_text(encoding="utf-8")), encoding="utf-8")
