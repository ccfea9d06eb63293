"""What is watched in a stream's rows, and how the level is shared among those channels."""

from typing import Any, NamedTuple

from conformal_core.data.schema import Schema
from conformal_core.streams.settings import MonitorSettings

VALUE = "value"  # the measure's score of one column, or of all the numeric ones together
CATEGORY = "category"
PREDICTION = "prediction"  # that score without the label, which may come late
MISSING = "missing"  # whether a column's cell is
JOINT = "joint"  # the numeric columns together, beside each alone
WEIGHTS = {VALUE: 1.0, CATEGORY: 1.0, PREDICTION: 0.125, MISSING: 0.125, JOINT: 1.0}
FIRST_TIER = 4  # streams. Each later tier holds three times as many as all before it


class Channel(NamedTuple):
    role: str
    name: Any  # its column's; None if it has several, or there is only one
    places: tuple[int, ...]  # of its columns

    @property
    def is_primary(self) -> bool:
        return self.role in (VALUE, CATEGORY)


def channels_of(config: MonitorSettings, schema: Schema, is_joint: bool) -> list[Channel]:
    """The primary channels come first, in the order of their columns."""
    names = schema.columns if len(schema.columns) > 1 else (None,)
    each = [
        Channel(CATEGORY if column in schema.categorical else VALUE, name, (place,))
        for place, (column, name) in enumerate(zip(schema.columns, names, strict=True))
    ]
    numeric = tuple(one.places[0] for one in each if one.role == VALUE)
    channels = list(each)
    if "vectors" in config.measure.accepts and numeric:
        channels = [Channel(VALUE, None, numeric), *(one for one in each if one.role != VALUE)]
    if config.has_late_labels:
        channels += [one._replace(role=PREDICTION) for one in channels if one.role == VALUE]
    elif is_joint and len(numeric) > 1 and "vectors" not in config.measure.accepts:
        channels.append(Channel(JOINT, None, numeric))
    return channels + [one._replace(role=MISSING) for one in each if config.skip_missing]


def tier_of(number: int) -> int:
    """Of the stream whose key came after so many others."""
    return ((number // FIRST_TIER).bit_length() + 1) // 2


def share_of(tier: int | None) -> float:
    """Of the level, for each stream of a tier. However many keys come, these add up to under 1."""
    if tier is None:
        return 1.0
    streams = FIRST_TIER * (3 * 4 ** (tier - 1) if tier else 1)
    return float(0.75**tier / 4 / streams)
