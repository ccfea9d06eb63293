"""What a monitor returns."""

from typing import Any

import attrs

from conformal_core.types import Floats


@attrs.frozen
class Alarm:
    """A change in a stream. Positions count from 0 over everything that the monitor has seen.

    Attributes:
        index: the observation that raised the alarm.
        change: the estimated first observation of the new regime.
        interval: the first and the last plausible value of `change`.
        kind: level_up, level_down, spread_up, spread_down, dependence or other.
        column: the column's name or number, where several are watched.
    """

    index: int
    change: int
    interval: tuple[int, int]
    kind: str
    column: Any = None


@attrs.frozen(eq=False)
class Trace:
    """What one call of `Monitor.run` saw.

    Attributes:
        p_values: (observations,), or (observations, columns) where several are watched.
        log10_martingale: the capital since the last restart, in the same shape.
        alarms: a list of `Alarm`.
        settings: the resolved specs, the seed and the plugins' versions.
    """

    p_values: Floats
    log10_martingale: Floats
    alarms: list[Alarm]
    settings: dict[str, Any]
