"""Say in words what a monitor has found."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

from conformal_core.streams.events import events
from conformal_core.types import counted, percent

MOST_LINES, MOST_NAMES = 20, 8
SIZES = {"spread": "Its sd", "trend": "Its slope", "category": "Its share"}
SIZES |= {"missing": "The share of missing cells", "correlation": "It"}


def sentence(alarm: Any) -> str:
    opening = "Notice" if alarm.pattern else "Alarm"
    back = " It looks like training again." * (alarm.drifted is False)
    return (
        f"{opening} at {_row(alarm.index, alarm.time)}: {finding(alarm, _subject_of(alarm))}{back}"
    )


def finding(change: Any, about: str) -> str:
    """What an alarm or a changepoint says."""
    start, (first, last) = _row(change.change, change.change_time), change.interval
    if change.kind == "dependence":
        return f"dependence in {about} from {start}{f': {change.pattern}' * bool(change.pattern)}."
    if change.kind == "missing_up" and change.before is None:
        return f"{about} has had no value at all."
    span = f", between rows {first} and {last}" * (first < last)
    size = ""
    if change.before is not None and change.after is not None:
        what = SIZES.get(change.kind.partition("_")[0], "It")
        size = " {} went from {} to {}.".format(what, *_sizes(change))
    return f"{_kind(change)} in {about} from about {start}{span}.{size}"


def together(alarms: Sequence[Any]) -> Iterator[str]:
    """A line for each moment at which several columns or streams changed."""
    for group in [group for group in events(alarms) if len(group) > 1][:MOST_LINES]:
        names = _listed(list(dict.fromkeys(map(_subject_of, group))))
        start = _row(group[0].change, group[0].change_time)
        yield f"Changed together, from about {start}: {names}."


def standing(monitor: Any, columns: Sequence[Any], is_trained: bool) -> Iterator[str]:
    """How a monitor of these columns stands now."""
    status, only = monitor.status, columns[0] if len(columns) == 1 else None
    drifted, back = ([one for one in status if one.drifted == now] for now in (True, False))
    if untrained := monitor.untrained:
        names = _listed(
            list({subject([only if name is None else name], key): 0 for key, name in untrained})
        )
        yield f"Training has no rows, or no labels, to compare with {names}."
    if drifted:
        yield "Differs from training now, from the furthest on:"
    elif is_trained:
        yield f"No {'other ' * bool(untrained)}column differs from training now."
    for one in drifted[:MOST_LINES]:
        size = "" if math.isnan(one.before) else ", from {} to {}".format(*_sizes(one))
        yield f"  {subject(one.columns, one.stream, one.watched)}: {_kind(one)}{size}"
    if len(drifted) > MOST_LINES:
        yield f"  and {len(drifted) - MOST_LINES:,} more"
    still = {(one.stream, name) for one in drifted for name in one.columns}
    back = [one for one in back if not any((one.stream, name) in still for name in one.columns)]
    if back:
        names = _listed(list({subject(one.columns, one.stream, one.watched): 0 for one in back}))
        yield f"Back to what training had: {names}."
    if empty := monitor.empty:
        yield f"No value at all in {_listed([subject([name], key) for key, name in empty])}."
    if monitor.awaiting:
        yield f"Awaiting labels: {counted(monitor.awaiting, 'prediction')}."
    for (stream, column), found in list(monitor.patterns.items())[:MOST_LINES]:
        name = only if column is None else column
        yield f"The pattern of {subject([name], stream)} is {found}."
    yield monitor.guarantee


def subject(columns: Sequence[Any], stream: Any = None, watched: str | None = None) -> str:
    names = _listed([f'"{name}"' for name in columns if name is not None]) or "the score"
    if watched:
        is_named = any(isinstance(name, str) for name in columns)
        names = f"the {'gaps' if watched == 'missing' else watched}" + f" of {names}" * is_named
    keys = stream if isinstance(stream, tuple) else [stream]
    return names if stream is None else f"{names} of " + ", ".join(f'"{key}"' for key in keys)


def _subject_of(alarm: Any) -> str:
    return subject(alarm.columns or [alarm.column], alarm.stream, alarm.watched)


def _listed(names: list[str]) -> str:
    if len(names) > MOST_NAMES:
        names = [*names[: MOST_NAMES - 1], f"{len(names) - MOST_NAMES + 1:,} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def _kind(change: Any) -> str:
    if change.kind == "category":
        return (
            "categories that training lacks"
            if change.category is None
            else f'category "{change.category}"'
        )
    named = {"other": "a change", "correlation": "a change of correlation"}
    return named.get(change.kind, change.kind.replace("_", " "))


def _row(number: int, time: Any) -> str:
    return f"row {number}" + (f" ({time})" if time else "")


def _sizes(change: Any) -> list[str]:
    """Its `before` and `after`, with as many digits as tell them apart."""
    sizes = before, after = change.before, change.after
    if change.kind.startswith(("category", "missing")):
        return [*map(percent, sizes)]
    ratio = max(abs(before), abs(after)) / (abs(after - before) or math.inf)
    digits = min(3 + int(math.log10(max(ratio / 3, 1))), 12)
    return [f"{float(f'{size:.{digits}g}'):,.12g}" for size in sizes]
