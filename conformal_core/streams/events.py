"""Group the alarms of different columns or streams that are about one moment."""

from collections.abc import Sequence
from typing import Any


def events(alarms: Sequence[Any]) -> list[list[Any]]:
    """The sooner an alarm followed its change, the clearer that was, and the better placed."""
    groups: list[list[Any]] = []
    members: list[set[Any]] = []
    changes = (alarm for alarm in alarms if alarm.kind != "dependence")
    for alarm in sorted(changes, key=lambda alarm: alarm.index - alarm.change):
        first, last = alarm.interval
        slack = 2 + (last - first) // 2
        series = alarm.stream, alarm.column, alarm.columns, alarm.kind.startswith("missing")
        for group, present in zip(groups, members, strict=True):
            (start, stop), is_new = group[0].interval, series not in present
            if is_new and start - slack <= last and first <= stop + slack:
                group.append(alarm)
                present.add(series)
                break
        else:
            groups.append([alarm])
            members.append({series})
    return sorted(groups, key=lambda group: group[0].change)
