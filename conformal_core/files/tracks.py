"""Tracks from a table with one row a measurement."""

import re
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

import numpy as np
import polars as pl

from conformal_core.data.cells import code_of
from conformal_core.data.reading import Given, Layout, read
from conformal_core.files.hashes import count_distinct
from conformal_core.files.layout import fold
from conformal_core.files.ordering import are_copies
from conformal_core.files.table import Options, Table
from conformal_core.types import ConformalError, unknown

NO_LABEL = ["na", "n/a", "#n/a", "nan", "null"]


def read_rows(
    table: Table, roles: dict[str, str], columns: Sequence[str], named: Collection[str] = ()
) -> tuple[pl.DataFrame, int]:
    """The columns "track", "label" and any "group" or "time", then the features "0", "1", ...

    The roles "track 0", "track 1", ... make the key. With none, each row is a track. Of the labels
    that mean none, those `named` do not. Also returns how many rows lacked a value.
    """
    if roles["label"] == "label" and not table.has("label"):  # so no feedback
        roles = {role: name for role, name in roles.items() if role != "label"}
    texts = {role: table.find(name) for role, name in roles.items()}
    numeric = [*map(table.find, columns)]
    keys = [role for role in roles if role.startswith("track")]
    features = [*map(str, range(len(columns)))]
    if "time" not in roles:
        table.check_not_backwards([*numeric, *texts.values()])
    frames, seen = [], 0
    for chunk in table.chunks(numeric, texts, optional=["label"]):
        frame = pl.from_numpy(chunk.numbers, features, orient="row")
        frame = frame.hstack(chunk.texts.drop("time", strict=False))
        frame = frame.with_columns(track=_key(keys, seen).cast(pl.Categorical)).drop(keys)
        frame = frame if chunk.times is None else frame.with_columns(time=chunk.times)
        frames.append(frame.filter(chunk.is_whole) if chunk.missing else frame)
        seen += len(frame)
    if not frames:
        names = dict.fromkeys(["track", "label"], pl.Categorical)
        return pl.DataFrame(schema=dict.fromkeys(features, pl.Float64) | names), 0
    rows = pl.concat(frames, how="vertical_relaxed")
    if "label" not in roles:
        rows = rows.with_columns(label=pl.lit(None, pl.Categorical))
    labels, label = labels_in(rows), pl.col("label")
    if blank := [text for text in labels if fold(text) in NO_LABEL and text not in named]:
        rows = rows.with_columns(pl.when(~label.is_in(blank)).then(label))
    _check_spellings(by_value({*labels} - {*blank}), table.name)
    skipped = seen - len(rows)
    if "time" in rows.columns:
        rows = _in_order(rows, features)
        table.copies = seen - skipped - len(rows)
    return rows, skipped


def _key(roles: list[str], first_row: int) -> pl.Expr:
    if not roles:
        return (pl.int_range(pl.len()) + first_row).cast(pl.String)
    return pl.concat_str(roles, separator="/") if len(roles) > 1 else pl.col(roles)


def _in_order(rows: pl.DataFrame, features: list[str]) -> pl.DataFrame:
    """A row that is there twice, with its time, counts once."""

    def count(*names: str) -> int:
        return count_distinct(rows.select(pl.col(names).to_physical()).hash_rows().to_numpy())

    if not rows["time"].is_sorted():
        rows = rows.sort("time", maintain_order=True)
    if (distinct := count(*rows.columns)) == len(rows):
        return rows
    if not are_copies(len(rows), distinct, count("track", "time"), count(*features)):
        return rows
    return rows.unique(maintain_order=True, keep="first")


def open_tracks(
    path: str | Path, roles: dict[str, str], columns: Sequence[str], options: Options
) -> Table:
    return Table(path, [*(name for name in roles.values() if name != "label"), *columns], options)


def _check_spellings(labels: list[str], file: str) -> None:
    seen: dict[float, str] = {}
    for label in labels:
        if (other := seen.setdefault(code_of(fold(label)), label)) != label:
            raise ConformalError(
                f'{file} has the labels "{other}" and "{label}". If they are one, spell them alike.'
            )


def labels_in(rows: pl.DataFrame) -> list[str]:
    return by_value(rows["label"].unique().drop_nulls())


def by_value(labels: Iterable[str]) -> list[str]:
    """Sorted, with labels that are all numbers in the order of their values."""
    listed = sorted(labels)
    are_numbers = all(re.fullmatch(r"[-+]?\d+(\.\d+)?", label) for label in listed)
    return sorted(listed, key=float) if are_numbers else listed


def ready_ratios(labels: Sequence[str], positive: str | None = None) -> dict[str, str]:
    """Likelihoods for a column of log ratios that favour `positive`, or else the later label."""
    labels = sorted({*labels, positive}) if positive and len(labels) == 1 else labels
    if len(labels) != 2:
        listed = ", ".join(f'"{label}"' for label in labels[:10]) or "none"
        raise ConformalError(
            f"Log-likelihood ratios need exactly two labels, but those found are: {listed}."
            + " Pass --train with a file that has both." * (len(labels) < 2)
        )
    if positive not in (None, *labels):
        raise unknown("label in --positive", positive, labels)
    return {y: "log_odds" if y == (positive or labels[1]) else "log_odds(weight=0)" for y in labels}


def check_direction(given: Given, labels: Sequence[str]) -> None:
    """Raise if the ratios clearly favour the earlier label."""
    means = np.add.reduceat(given.tracks.values, given.tracks.offsets[:-1]) / given.tracks.lengths
    truth = pl.Series(given.labels, dtype=pl.String)
    ranks = pl.Series(means).filter(truth.is_not_null()).rank().to_numpy()
    is_later = (truth.drop_nulls() == labels[-1]).to_numpy()
    later, earlier = int(is_later.sum()), int((~is_later).sum())
    shortfall = later * (len(ranks) + 1) / 2 - ranks[is_later].sum()  # as in Wilcoxon's test
    if shortfall > 3.5 * (later * earlier * (len(ranks) + 1) / 12) ** 0.5:
        raise ConformalError(
            f'A positive ratio is taken to favour "{labels[-1]}", but these favour "{labels[0]}". '
            f'Pass --positive "{labels[0]}".'
        )


def as_tracks(rows: pl.DataFrame) -> Given:
    try:
        return read(
            rows.drop("time", strict=False),
            Layout(groups="group" if "group" in rows.columns else None),
        )
    except ConformalError as error:
        cure = " If ids are reused, give --track once for each column of the key." * (
            "two labels" in str(error)
        )
        raise ConformalError(f"{error}{cure}") from error
