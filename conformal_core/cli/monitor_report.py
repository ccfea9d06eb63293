"""Say what a monitor found."""

from collections.abc import Iterator
from typing import Any

from conformal_core.cli.streams import Report, Streams
from conformal_core.cli.terminal import counted, percent

FEWEST_PER_GROUP = 10


def sentence(alarm: Report) -> str:
    def row(key: str, date: str) -> str:
        return f"row {alarm[key]}" + (f" ({alarm[date]})" if alarm.get(date) else "")

    subject = f'"{alarm["column"]}"' if alarm["column"] else "the score"
    subject += f' of "{alarm["stream"]}"' if "stream" in alarm else ""
    start, (first, last) = row("change", "change_time"), alarm["interval"]
    if alarm["kind"] == "dependence":
        finding = f"dependence in {subject}, whose values follow earlier ones from {start}"
    else:
        kind = alarm["kind"].replace("_", " ").replace("other", "a change")
        span = f", between rows {first} and {last}" * (first < last)
        finding = f"{kind} in {subject} from about {start}{span}"
    return f"Alarm at {row('index', 'time')}: {finding}."


def summary(name: str, document: dict[str, Any], streams: Streams) -> Iterator[str]:
    """The closing lines, from the document that `--json` would print."""
    root, skipped, alarms = streams.root, document["skipped"], len(document["alarms"])
    parts = [counted(document["rows"], "row")]
    parts += [f"{document['new_rows']:,} new"] * (document["new_rows"] + skipped < document["rows"])
    parts += [counted(len(streams.by_name), "stream")] * streams.is_split
    parts += [counted(alarms, "alarm") if alarms else "no alarm"]
    origin = ", after those of earlier input" * bool(document["first_row"])
    yield f"{name}: {', '.join(parts)}. Rows count from {document['first_row']}{origin}."
    if skipped:
        columns = ", ".join(f'{count:,} in "{name}"' for name, count in document["missing"].items())
        yield f"{counted(skipped, 'row')} left out for a missing value: {columns}."
    monitors = [stream.monitor for stream in streams.by_name.values()]
    if sum(one.observations - FEWEST_PER_GROUP * len(one.categories) for one in monitors) < 0:
        yield f"The groups average under {FEWEST_PER_GROUP} rows, so a change would hardly show."
    each = " in each stream" * streams.is_split
    if root.mean_time is None:
        promise = f"the chance of any alarm{each} is at most {percent(root.level)}"
    else:
        promise = f"false alarms{each} are on average at least {root.mean_time:,.0f} rows apart"
    yield f"If the rows are exchangeable, {promise}."
