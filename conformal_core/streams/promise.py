"""Say what holds of a monitor's false alarms."""

from conformal_core.streams.settings import MonitorSettings
from conformal_core.types import percent


def promise(config: MonitorSettings, is_keyed: bool, patterned: int, series: int) -> str:
    """For a monitor of so many `series`, of which some have a pattern."""
    but = " but a spike" * config.spikes
    if (mean_time := config.mean_time_between_false_alarms) is None:
        where = " in any stream" * is_keyed
        bound = f"the chance of any alarm{but}{where} is at most {percent(config.level)}"
    else:
        bound = f"false alarms are on average at least {mean_time:,.0f} rows apart"
    calibrated = (
        "each alarm is judged against the series' own past. False alarms have no exact bound, "
        f"and the {'level' if mean_time is None else 'mean time'} sets the sensitivity."
    )
    if not patterned:
        return f"If the rows are exchangeable, {bound}."
    if patterned == series:
        return f"With a pattern, {calibrated}"
    return f"Where there is a pattern, {calibrated} Where rows are exchangeable, {bound}."
