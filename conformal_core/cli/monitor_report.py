"""Say what a monitor found."""

import math
from collections.abc import Iterator
from typing import Any

from conformal_core.cli.terminal import say, show_json
from conformal_core.files.monitoring import FileReport
from conformal_core.streams.results import Alarm
from conformal_core.types import counted

FEWEST_PER_GROUP, MOST_PATTERNS = 10, 20


def show(report: FileReport, alarms: list[Alarm] | None, as_json: bool) -> None:
    """Print alarms as they come, and for None the closing lines."""
    if alarms is not None:
        for alarm in alarms if report.is_live or not as_json else ():
            say(sentence(alarm), aside=as_json)
    elif as_json:
        show_json(document(report))
    else:
        for line in summary(report):
            say(line)


def sentence(alarm: Alarm) -> str:
    opening = "Notice" if alarm.pattern else "Alarm"
    return f"{opening} at {_row(alarm.index, alarm.time)}: {finding(alarm, alarm.stream)}"


def finding(change: Any, stream: Any = None) -> str:
    """What an alarm or a changepoint says."""
    subject, start = _subject(change.column, stream), _row(change.change, change.change_time)
    if change.kind == "dependence":
        return (
            f"dependence in {subject} from {start}{f': {change.pattern}' * bool(change.pattern)}."
        )
    kind, (first, last) = (
        change.kind.replace("_", " ").replace("other", "a change"),
        change.interval,
    )
    span = f", between rows {first} and {last}" * (first < last)
    return f"{kind} in {subject} from about {start}{span}.{_size(change)}"


def _row(number: int, time: Any) -> str:
    return f"row {number}" + (f" ({time})" if time else "")


def _size(change: Any) -> str:
    """Its `before` and `after`, with as many digits as tell them apart."""
    before, after = change.before, change.after
    if before is None or after is None:
        return ""
    ratio = max(abs(before), abs(after)) / (abs(after - before) or math.inf)
    digits = min(3 + int(math.log10(max(ratio / 3, 1))), 12)
    what = {"spread": "Its sd", "trend": "Its slope"}.get(change.kind.partition("_")[0], "It")
    before, after = (f"{float(f'{value:.{digits}g}'):,.12g}" for value in (before, after))
    return f" {what} went from {before} to {after}."


def fields(alarm: Alarm) -> dict[str, Any]:
    names = ["index", "change", "interval", "kind", "column", "before", "after"]
    names += ["pattern"] * (alarm.pattern is not None)
    names += ["time", "change_time"] * (alarm.time is not None or alarm.change_time is not None)
    return {name: getattr(alarm, name) for name in names + ["stream"] * (alarm.stream is not None)}


def document(report: FileReport) -> dict[str, Any]:
    return {
        "rows": report.rows,
        "new_rows": report.new_rows,
        "first_row": report.first_row,
        "skipped": report.skipped,
        "missing": dict(+report.missing),
        "alarms": [fields(alarm) for alarm in report.alarms],
        "patterns": [
            {"stream": stream, "column": column or report.columns[0], "pattern": found}
            for (stream, column), found in report.monitor.patterns.items()
        ],
        "guarantee": report.monitor.guarantee,
        "settings": report.monitor.settings,
    }


def summary(report: FileReport) -> Iterator[str]:
    monitor, skipped, alarms = report.monitor, report.skipped, len(report.changes)
    parts = [counted(report.rows, "row")]
    parts += [f"{report.new_rows:,} new"] * (report.new_rows + skipped < report.rows)
    parts += [counted(len(monitor.streams), "stream")] * bool(monitor.streams)
    parts += [counted(alarms, "alarm") if alarms else "no alarm"]
    origin = ", after those of earlier input" * bool(report.first_row)
    yield f"{report.name}: {', '.join(parts)}. Rows count from {report.first_row}{origin}."
    if skipped:
        columns = ", ".join(f'{count:,} in "{name}"' for name, count in (+report.missing).items())
        yield f"{counted(skipped, 'row')} left out for a missing value: {columns}."
    groups = len(monitor.categories) * (len(monitor.streams) or 1)
    if monitor.observations < FEWEST_PER_GROUP * groups:
        yield f"The groups average under {FEWEST_PER_GROUP} rows, so a change would hardly show."
    for (stream, column), found in list(monitor.patterns.items())[:MOST_PATTERNS]:
        only = report.columns[0] if len(report.columns) == 1 else None
        yield f"The pattern of {_subject(column or only, stream)} is {found}."
    yield monitor.guarantee


def _subject(column: Any, stream: Any) -> str:
    subject = f'"{column}"' if column else "the score"
    keys = stream if isinstance(stream, tuple) else [stream]
    return subject if stream is None else f"{subject} of " + ", ".join(f'"{key}"' for key in keys)
