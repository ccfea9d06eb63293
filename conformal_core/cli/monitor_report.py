"""Say what a monitor found."""

from collections.abc import Iterator
from typing import Any

from conformal_core.cli.terminal import say, show_json
from conformal_core.files.report import FileAlarm, FileReport
from conformal_core.streams.sentences import MOST_NAMES, sentence, together
from conformal_core.types import counted

FEWEST_PER_GROUP = 10
SELDOM = ("stream", "columns", "watched", "drifted")


def show(
    report: FileReport, alarms: list[FileAlarm] | None, as_json: bool, jsonl: bool = False
) -> None:
    """Print alarms as they come, and for None the closing lines."""
    if alarms is not None:
        for alarm in alarms if report.is_live or not as_json else ():
            if jsonl:
                show_json(fields(alarm), is_line=True)
            else:
                say(sentence(alarm), aside=as_json)
    elif as_json:
        show_json(document(report))
        for doubt in report.doubts:
            say(doubt, aside=True)
    else:
        for line in summary(report):
            say(line, aside=jsonl)


def fields(alarm: FileAlarm) -> dict[str, Any]:
    names = ["id", "index", "change", "interval", "kind", "column", "before", "after"]
    names += ["pattern"] * (alarm.pattern is not None)
    names += ["time", "change_time"] * (alarm.time is not None or alarm.change_time is not None)
    names += ["category"] * (alarm.kind == "category")
    names += [name for name in SELDOM if getattr(alarm, name) is not None]
    return {name: getattr(alarm, name) for name in names}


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
        "repeated_rows": report.repeated.count,
        "late_rows": report.late.count,
        "gaps": [gap._asdict() for gap in report.gaps],
        "silent": [{"stream": gap.stream, "since": gap.start} for gap in report.silent],
        "notes": report.notes,
        "drifted": report.monitor.drifted,
        "status": [one._asdict() for one in report.monitor.status],
        "empty": [{"stream": key, "column": name} for key, name in report.monitor.empty],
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
    if missing := +report.missing:
        listed = [f'{count:,} in "{name}"' for name, count in missing.most_common(MOST_NAMES)]
        listed += [f"and more in {len(missing) - len(listed):,} others"] * (
            len(missing) > len(listed)
        )
        rows = f", and so {counted(skipped, 'whole row')}" * bool(skipped)
        yield f"{counted(missing.total(), 'missing value')} left out{rows}: {', '.join(listed)}."
    yield from report.notes
    groups = len(monitor.categories) * (len(monitor.streams) or 1)
    if monitor.observations < FEWEST_PER_GROUP * groups:
        yield f"The groups average under {FEWEST_PER_GROUP} rows, so a change would hardly show."
    yield from together(report.alarms)
    yield from monitor.summary().splitlines()
