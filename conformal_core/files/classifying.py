"""Feed a file of tracks to a classifier, as `conformal classify` does."""

import contextlib
import copy
import csv
import hashlib
import io
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import attrs
import polars as pl

from conformal_core.data.reading import Given
from conformal_core.files import tracks as files
from conformal_core.files import writing
from conformal_core.files.layout import fold
from conformal_core.files.resuming import Bookmark, resumed
from conformal_core.files.table import PARQUET, WORKBOOKS, Options
from conformal_core.plugin.settings import no_effect
from conformal_core.plugin.specs import Spec, describe, resolve
from conformal_core.state import archive
from conformal_core.tracks.classifier import TrackClassifier
from conformal_core.tracks.results import TrackResult
from conformal_core.tracks.settings import EPSILON
from conformal_core.types import ConformalError, unknown


class Columns(NamedTuple):
    """The names of a file's columns, by role. Give `llr`, `probabilities` or `features`."""

    track: str = "track"
    label: str = "label"
    llr: str | None = None
    features: Sequence[str] = ()
    group: str | None = None
    probabilities: Mapping[str, str] | None = None  # each label's column
    prefix: bool = False  # whether those are from the track so far, and not from one measurement
    rows: bool = False  # whether each row is a track of its own

    @property
    def measured(self) -> list[str]:
        return list(self.features or (self.probabilities or {}).values()) or [str(self.llr)]

    def read(self, file: str | Path, reading: Options) -> tuple[pl.DataFrame, int]:
        may_be_rows = self.rows or (bool(self.probabilities) and self.track == "track")
        return files.read_rows(file, self.roles(), self.measured, reading, may_be_rows)

    def roles(self) -> dict[str, str]:
        named = {"track": not self.rows and self.track, "label": self.label, "group": self.group}
        return {role: name for role, name in named.items() if name}


class FileAnswers(NamedTuple):
    result: TrackResult
    late_rows: int  # of tracks that an earlier run answered
    positive_llr: str | None  # the label that a positive ratio favours


def classify_file(
    file: str | Path,
    columns: Columns,
    likelihoods: Mapping[str, Spec] | Sequence[Spec] = (),
    *,
    reading: Options = Options(),
    train: str | Path | None = None,
    state: str | Path | None = None,
    output: str | Path | None = None,
    plot: str | Path | None = None,
    early: bool = False,
    progress: bool = False,
    show: Callable[[FileAnswers], None] | None = None,
    **settings: Any,
) -> FileAnswers:
    """Answer the tracks of a file. `settings` are `TrackClassifier`'s.

    `likelihoods` are by label, or in the labels' order, or one to fit on `train`. A mapping for
    `epsilon` may give the rate of unnamed labels under None. `show` is called before the save.
    """
    from conformal_core.plots.canvas import check_format

    saved, table, picture = (Path(path) if path else None for path in (state, output, plot))
    writing.check_outputs([saved, table, picture], [file, train])
    check_format(picture)
    reading.check_use([file, train])
    is_ready = bool(columns.llr or columns.probabilities)
    given_as = [columns.llr, columns.probabilities, columns.features]
    if sum(map(bool, given_as)) != 1 or (likelihoods if is_ready else not (likelihoods or train)):
        raise ConformalError(
            "give --llr alone, --probability alone, or --column with --likelihood or --train."
        )
    if columns.prefix and not columns.probabilities:
        raise no_effect("--prefix", "It goes with --probability.")
    if table and table.suffix.lower() in (*WORKBOOKS, *PARQUET, ".json", ".jsonl", ".tsv"):
        raise ConformalError("--output is a CSV file, so end its name in .csv.")
    resolve(settings.get("measure") or "adaptive", "measure")  # before a long file is read
    reading = attrs.evolve(reading, skip_missing=settings.get("skip_missing", False))
    rows, skipped = columns.read(file, reading)
    options: dict[str, Any] = {role: fold(name) for role, name in columns.roles().items()}
    options["columns"] = [*map(fold, columns.measured)]
    known = columns.read(train, reading)[0] if train else None
    if known is None or is_ready:
        fresh = _untrained(
            _labels(rows if known is None else known, saved), columns, likelihoods, settings
        )
        if known is not None:  # nothing to fit, so all of these tracks calibrate
            fresh.answer(files.as_tracks(known)._replace(ids=None))
    else:
        options["train"] = hashlib.sha256(known.write_csv().encode()).hexdigest()[:16]
        options["model"] = [*map(describe, [*likelihoods, settings.get("measure")])]
        fresh = _trained(known, columns, likelihoods, settings, saved)
    config = fresh.config.for_input(has_groups=bool(columns.group))
    with resumed(fresh, config, saved, options) as classifier:
        rows, late = _new_rows(str(file), saved, rows, classifier, early) if saved else (rows, 0)
        given = _checked(files.as_tracks(rows), classifier.labels)._replace(skipped=skipped)
        result = classifier.answer(given, progress, early)
        if table:
            earlier = table if classifier is not fresh and table.is_file() else None
            writing.write(table, _as_csv(result, earlier))
        if picture:
            result.plot(picture)
        favoured = files.by_value(classifier.labels)[-1] if columns.llr else None
        answers = FileAnswers(result, late, favoured)
        if show:
            show(answers)
        if saved:
            classifier.save(saved)
    return answers


def _labels(rows: pl.DataFrame, state: Path | None) -> list[str]:
    labels = files.labels_in(rows)
    if len(labels) < 2 and state and state.exists():
        return files.by_value(getattr(archive.load(state), "labels", labels))
    return labels


def _untrained(
    labels: list[str], columns: Columns, likelihoods: Any, settings: dict[str, Any]
) -> TrackClassifier:
    if columns.probabilities:
        rated = _with_rates(settings, list(columns.probabilities))
        return TrackClassifier.from_probabilities(
            list(columns.probabilities), prefix=columns.prefix, **rated
        )
    if not likelihoods:
        likelihoods = files.ready_ratios(labels)
    elif not isinstance(likelihoods, Mapping):
        if len(likelihoods) != len(labels):
            listed = ", ".join(labels[:40])
            raise ConformalError(f"Give --likelihood LABEL=SPEC for each of: {listed}.")
        likelihoods = dict(zip(labels, likelihoods, strict=True))
    return TrackClassifier(likelihoods, **_with_rates(settings, list(likelihoods)))


def _trained(
    rows: pl.DataFrame,
    columns: Columns,
    likelihoods: Any,
    settings: dict[str, Any],
    state: Path | None,
) -> TrackClassifier:
    if len(likelihoods) > 1 or isinstance(likelihoods, Mapping):
        raise ConformalError("With --train, give one --likelihood to fit to every label.")
    labels = files.labels_in(rows)
    if state and state.exists():  # it holds the fit
        config = archive.load_as(TrackClassifier, state, (), {}).config
        rated = _with_rates(settings, list(config.likelihoods))
        return TrackClassifier(config.likelihoods, **rated | {"measure": config.measure})
    groups = "group" if columns.group else None
    return TrackClassifier.train(
        rows, None, *likelihoods, groups=groups, **_with_rates(settings, labels)
    )


def _with_rates(settings: dict[str, Any], labels: list[str]) -> dict[str, Any]:
    if not isinstance(rates := settings.get("epsilon"), Mapping):
        return settings
    for label in rates.keys() - {None, *labels}:
        raise unknown("label in --epsilon", label, labels)
    return settings | {"epsilon": {y: rates.get(y, rates.get(None, EPSILON)) for y in labels}}


def _checked(given: Given, labels: list[str]) -> Given:
    for name, label in zip(given.ids or [], given.labels, strict=True):
        if label is not None and label not in labels:
            raise ConformalError(f"track {name!r}: {unknown('label', label, labels)}")
    return given


def _new_rows(
    file: str, state: Path, rows: pl.DataFrame, classifier: TrackClassifier, early: bool
) -> tuple[pl.DataFrame, int]:
    """The tracks that the state has not answered, and how many rows came too late for theirs.

    Labels filled in since the last run become feedback. A file may have been cut inside its
    last track, so the state also holds the classifier as it was just before that one.
    """
    notes, ids = classifier.notes, rows["track"]
    bookmark = Bookmark(file, file == "-", state, notes.get("bookmark"))
    numbers = rows.drop("track", "label", "group", strict=False).to_numpy(order="c")
    old = bookmark.seen_before(numbers, rows.select("track"))
    notes["bookmark"] = bookmark.finish()
    answered = ids.head(old).unique(maintain_order=True)
    if old and notes["last_track"] == answered[-1] and (ids[old:] == answered[-1]).any():
        classifier.restore(notes["before_last_track"])
        answered = answered[:-1]
    is_answered = ids.is_in(answered.implode())
    labelled = rows.filter(is_answered).select("track", "label").drop_nulls()
    awaited = labelled.filter(pl.col("track").is_in(classifier.pending))
    for name, label in awaited.unique("track", keep="first", maintain_order=True).iter_rows():
        classifier.feedback(name, label)
        notes["last_track"] = None  # going back would lose this label
    new = rows.filter(~is_answered)
    if len(new):
        notes["last_track"] = new["track"].unique(maintain_order=True)[-1]
        earlier = copy.deepcopy(classifier)
        with contextlib.suppress(ConformalError):  # the run proper names the fault
            earlier.answer(
                files.as_tracks(new.filter(pl.col("track") != notes["last_track"])), early=early
            )
        notes["before_last_track"] = earlier.saved()
    return new, int(is_answered[old:].sum())


def _as_csv(result: TrackResult, earlier: Path | None) -> str:
    """One row a track, after those of an `earlier` output that have not been answered again."""
    text = writing.columns_as_csv(result.columns())
    if earlier is None:
        return text
    first, *new = csv.reader(io.StringIO(text))
    old = list(csv.reader(io.StringIO(earlier.read_text(encoding="utf-8-sig", errors="replace"))))
    if old[:1] not in ([], [first]):
        raise ConformalError(f"{earlier} is not this state's output, so answers cannot be added.")
    # Only the last track is ever answered again. Any other repeat is an id used anew.
    if len(old) > 1 and old[-1][:1] in [row[:1] for row in new]:
        old.pop()
    csv.writer(joined := io.StringIO()).writerows([first, *old[1:], *new])
    return joined.getvalue()
