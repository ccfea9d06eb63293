"""Say what a monitor found."""

from collections.abc import Iterator
from typing import Any

from conformal_core.cli.terminal import say, show_json
from conformal_core.files.monitoring import FileReport
from conformal_core.streams.results import Alarm
from conformal_core.types import counted, percent

FEWEST_PER_GROUP = 10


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
    def row(number: int, time: Any) -> str:
        return f"row {number}" + (f" ({time})" if time else "")

    subject = f'"{alarm.column}"' if alarm.column else "the score"
    if alarm.stream is not None:
        keys = alarm.stream if isinstance(alarm.stream, tuple) else [alarm.stream]
        subject += " of " + ", ".join(f'"{key}"' for key in keys)
    start, (first, last) = row(alarm.change, alarm.change_time), alarm.interval
    if alarm.kind == "dependence":
        finding = f"dependence in {subject}, whose values follow earlier ones from {start}"
    else:
        kind = alarm.kind.replace("_", " ").replace("other", "a change")
        span = f", between rows {first} and {last}" * (first < last)
        finding = f"{kind} in {subject} from about {start}{span}"
    return f"Alarm at {row(alarm.index, alarm.time)}: {finding}."


def fields(alarm: Alarm) -> dict[str, Any]:
    names = ["index", "change", "interval", "kind", "column"]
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
        "settings": report.monitor.settings,
    }


def summary(report: FileReport) -> Iterator[str]:
    monitor, skipped, alarms = report.monitor, report.skipped, len(report.alarms)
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
    each = " in each stream" * bool(monitor.streams)
    if (mean_time := monitor.config.mean_time_between_false_alarms) is None:
        promise = f"the chance of any alarm{each} is at most {percent(monitor.config.level)}"
    else:
        promise = f"false alarms{each} are on average at least {mean_time:,.0f} rows apart"
    yield f"If the rows are exchangeable, {promise}."
