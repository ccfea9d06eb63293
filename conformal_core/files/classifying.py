"""Feed a file of tracks to a classifier, as `conformal classify` does."""

import hashlib
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import attrs
import polars as pl

from conformal_core.data.reading import Given
from conformal_core.files import tracks as files
from conformal_core.files import writing
from conformal_core.files.checkpoint import Rows, half_line, has_grown, resumed
from conformal_core.files.delivery import Delivery
from conformal_core.files.layout import fold
from conformal_core.files.table import Options
from conformal_core.files.window import News, Window
from conformal_core.plugin.settings import no_effect
from conformal_core.plugin.specs import Spec, describe, resolve
from conformal_core.state import archive
from conformal_core.state.atomic import relative_digest
from conformal_core.tracks.classifier import TrackClassifier
from conformal_core.tracks.results import TrackResult
from conformal_core.tracks.settings import EPSILON
from conformal_core.types import ConformalError, unknown


class Columns(NamedTuple):
    """The names of a file's columns, by role. Give `llr`, `probabilities` or `features`."""

    track: str | Sequence[str] = "track"  # several make one key
    label: str = "label"
    llr: str | None = None
    features: Sequence[str] = ()
    group: str | None = None
    probabilities: Mapping[str, str] | None = None  # each label's column
    prefix: bool = False  # whether those are from the track so far, and not from one measurement
    rows: bool = False  # whether each row is a track of its own
    time: str | None = None
    positive: str | None = None  # the label that a positive `llr` favours; by default the later

    @property
    def measured(self) -> list[str]:
        return list(self.features or (self.probabilities or {}).values()) or [str(self.llr)]

    def roles(self) -> dict[str, str]:
        keys = [] if self.rows else [self.track] if isinstance(self.track, str) else self.track
        named: dict[str, Any] = {
            f"track {n}" if len(keys) > 1 else "track 0": key for n, key in enumerate(keys)
        }
        named |= {"label": self.label, "group": self.group, "time": self.time}
        return {role: name for role, name in named.items() if name}

    def read(
        self, file: str | Path, reading: Options, named: Collection[str], is_resumed: bool = False
    ) -> "_Read":
        roles = self.roles()
        may_be_rows = bool(self.probabilities) and roles.get("track 0") == "track"
        wanted = {
            role: name for role, name in roles.items() if not (may_be_rows and role == "track 0")
        }
        table = files.open_tracks(file, wanted, self.measured, reading)
        cut = half_line(str(file)) if is_resumed else None
        table.may_end_early, table.times.is_final = bool(cut), is_resumed
        roles = roles if table.has("track") or not may_be_rows else wanted
        rows, skipped = files.read_rows(table, roles, self.measured, named)
        has_keys = "track 0" in roles
        if not (len(rows) or is_resumed):
            raise ConformalError(f"{table.name} has no rows of data.")
        if table.may_end_early and len(rows) and _is_half_label(rows["label"], named):
            return _Read(rows[:-1], skipped, None, table.remarks, has_keys)
        return _Read(rows, skipped, cut if table.may_end_early else None, table.remarks, has_keys)


class _Read(NamedTuple):
    rows: pl.DataFrame
    skipped: int
    half_line: dict[str, Any] | None
    remarks: list[str]
    has_keys: bool  # or else each row is a track, named by its number


class FileAnswers(NamedTuple):
    result: TrackResult
    news: News  # of tracks that an earlier run answered
    positive_llr: str | None  # the label that a positive ratio favours
    remarks: list[str]  # from reading the file

    @property
    def late_rows(self) -> int:
        return self.news.late_rows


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
    if columns.positive and not columns.llr:
        raise no_effect("--positive", "It goes with --llr.")
    if columns.prefix and not columns.probabilities:
        raise no_effect("--prefix", "It goes with --probability.")
    resolve(settings.get("measure") or "adaptive", "measure")  # before a long file is read
    reading = attrs.evolve(reading, skip_missing=settings.get("skip_missing", False))
    earlier = archive.load_as(TrackClassifier, saved, (), {}) if saved and saved.exists() else None
    named = [*(likelihoods if isinstance(likelihoods, Mapping) else columns.probabilities or ())]
    named += earlier.labels if earlier else []
    if earlier and Path(file).is_file() and not Path(file).stat().st_size:  # it was just rotated
        answers = FileAnswers(earlier.run([]), News(), None, [])
        if show:
            show(answers)
        return answers
    rows, skipped, cut, remarks, has_keys = columns.read(file, reading, named, bool(saved))
    given = files.as_tracks(rows)._replace(skipped=skipped)
    options: dict[str, Any] = {
        role.removesuffix(" 0"): fold(name) for role, name in columns.roles().items()
    }
    options["columns"] = [*map(fold, columns.measured)]
    known = columns.read(train, reading, named).rows if train else None
    if known is None or is_ready:
        labels = files.labels_in(rows if known is None else known)
        labels = files.by_value(earlier.labels) if earlier else labels
        fresh = _untrained(labels, columns, likelihoods, settings)
        examples = given if known is None else files.as_tracks(known)
        if columns.llr and columns.positive is None:
            files.check_direction(examples, labels)
        if known is not None and not earlier:  # nothing to fit, so all of these tracks calibrate
            fresh.answer(examples._replace(ids=None))
    else:
        options["train"] = hashlib.sha256(known.write_csv().encode()).hexdigest()[:16]
        options["model"] = [*map(describe, [*likelihoods, settings.get("measure")])]
        if not has_keys:  # so that they are not taken for the file's own rows
            known = known.with_columns(track="training row " + pl.col("track").cast(pl.String))
        fresh = _trained(known.drop("time", strict=False), columns, likelihoods, settings, earlier)
    config = fresh.config.for_input(has_groups=bool(columns.group))
    with resumed(fresh, config, options, saved, table) as checkpoint:
        classifier, news = checkpoint.owner, News()
        _check_labels(given, classifier.labels)
        if saved is None:
            del rows  # the run needs the room
            result = classifier.answer(given, progress, early)
        else:
            name = None if str(file) == "-" else relative_digest(Path(file), saved.resolve().parent)
            window, delivery = Window(classifier, early, name), Delivery.of(rows, given)
            if has_grown(window.cut, str(file)):
                window.take_back_half_line()
            if not has_keys:
                delivery = window.number_rows(delivery)
            if classifier.notes.get("bookmark"):
                window.adopt_bookmark(delivery, rows)
            window.merge(delivery, cut)
            del rows, delivery
            result, news = window.answer(progress, given), window.news
        edits = {"track": list(news.labels), "label": list(news.labels.values())}
        checkpoint.write(Rows(result.columns() if table else {}, edits, news.dropped))
        if picture:
            result.plot(picture)
        favoured = (
            columns.positive or files.by_value(classifier.labels)[-1] if columns.llr else None
        )
        answers = FileAnswers(result, news, favoured, remarks + news.doubts)
        if show:
            show(answers)
        checkpoint.save()
    return answers


def _is_half_label(labels: pl.Series, named: Collection[str]) -> bool:
    """Whether the last one is only the start of another."""
    others, last = {*named, *labels[:-1].drop_nulls().unique()}, labels[-1]
    return last is not None and last not in others and any(one.startswith(last) for one in others)


def _untrained(
    labels: list[str], columns: Columns, likelihoods: Any, settings: dict[str, Any]
) -> TrackClassifier:
    if columns.probabilities:
        rated = _with_rates(settings, list(columns.probabilities))
        return TrackClassifier.from_probabilities(
            list(columns.probabilities), prefix=columns.prefix, **rated
        )
    if not likelihoods:
        likelihoods = files.ready_ratios(labels, columns.positive)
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
    earlier: TrackClassifier | None,
) -> TrackClassifier:
    if len(likelihoods) > 1 or isinstance(likelihoods, Mapping):
        raise ConformalError("With --train, give one --likelihood to fit to every label.")
    labels = files.labels_in(rows)
    if earlier:  # it holds the fit
        config = earlier.config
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


def _check_labels(given: Given, labels: list[str]) -> None:
    if strange := {*given.labels} - {None, *labels}:
        track = min(map(given.labels.index, strange))
        name, label = (given.ids or [])[track], given.labels[track]
        raise ConformalError(f"track {name!r}: {unknown('label', label, labels)}")
