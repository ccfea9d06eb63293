"""Tracks from a table with one row a measurement."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

import polars as pl

from conformal_core.data.reading import Given, Layout, read
from conformal_core.files.layout import fold
from conformal_core.files.table import Options, Table
from conformal_core.types import ConformalError


def read_rows(
    path: str | Path,
    roles: dict[str, str],
    columns: Sequence[str],
    options: Options,
    may_be_rows: bool = False,
) -> tuple[pl.DataFrame, int]:
    """The columns "track", "label" and perhaps "group" as text, then the features "0", "1", ...

    If `may_be_rows` and there is no column of tracks, each row is one. Also returns how many rows
    were left out for a missing value.
    """
    optional = ["label"] + ["track"] * may_be_rows
    table = Table(
        path, [*(name for name in roles.values() if name not in optional), *columns], options
    )
    if may_be_rows and not table.has("track"):
        roles = {role: name for role, name in roles.items() if role != "track"}
    if roles["label"] == "label" and "label" not in map(fold, table.columns):  # so no feedback
        roles = {role: name for role, name in roles.items() if role != "label"}
    texts = {role: table.find(name) for role, name in roles.items()}
    features = [str(number) for number in range(len(columns))]
    frames, seen = [], 0
    for chunk in table.chunks([table.find(name) for name in columns], texts, optional=["label"]):
        if "track" not in roles:
            numbers = pl.int_range(seen, seen + len(chunk.numbers), eager=True).cast(pl.String)
            chunk = chunk._replace(texts=pl.DataFrame([numbers.alias("track"), *chunk.texts]))
        whole = chunk.select(chunk.is_whole) if chunk.missing else chunk
        frames.append(whole.texts.hstack(pl.from_numpy(whole.numbers, features, orient="row")))
        seen += len(chunk.numbers)
    if not sum(map(len, frames)):
        raise ConformalError(f"{table.name} has no rows of data.")
    rows = pl.concat(frames)
    labels = pl.col("label") if "label" in roles else pl.lit(None, pl.String)
    return rows.with_columns(label=labels), seen - len(rows)


def labels_in(rows: pl.DataFrame) -> list[str]:
    return by_value(rows["label"].drop_nulls().unique())


def by_value(labels: Iterable[str]) -> list[str]:
    """Sorted, with labels that are all numbers in the order of their values."""
    listed = sorted(labels)
    are_numbers = all(re.fullmatch(r"[-+]?\d+(\.\d+)?", label) for label in listed)
    return sorted(listed, key=float) if are_numbers else listed


def ready_ratios(labels: Sequence[str]) -> dict[str, str]:
    """Likelihoods for a column of log ratios of the later label against the earlier."""
    if len(labels) != 2:
        listed = ", ".join(f'"{label}"' for label in labels[:10]) or "none"
        raise ConformalError(
            f"Log-likelihood ratios need exactly two labels, but those found are: {listed}."
        )
    return {labels[0]: "log_odds(weight=0)", labels[1]: "log_odds"}


def as_tracks(rows: pl.DataFrame) -> Given:
    return read(rows, Layout(groups="group" if "group" in rows.columns else None))
