"""Feed a file of tracks to a classifier."""

import contextlib
import copy
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from conformal_core.cli import classify_report
from conformal_core.data.reading import read
from conformal_core.files import tracks as files
from conformal_core.files.layout import fold
from conformal_core.files.resuming import Bookmark, resumed
from conformal_core.files.table import Options
from conformal_core.files.writing import write
from conformal_core.plots.tracks import draw_tracks
from conformal_core.plugin.specs import resolve
from conformal_core.state import archive
from conformal_core.tracks.classifier import TrackClassifier
from conformal_core.tracks.results import TrackResult
from conformal_core.types import ConformalError, unknown


class Job(NamedTuple):
    file: str
    roles: dict[str, str]  # the columns for "track", "label" and perhaps "group"
    columns: list[str]
    is_llr: bool
    reading: Options
    likelihoods: list[str]
    epsilons: list[str]
    train: Path | None = None
    state: Path | None = None
    output: Path | None = None
    plot: Path | None = None
    as_json: bool = False


def answer(job: Job, settings: dict[str, Any]) -> TrackResult:
    resolve(settings["measure"], "measure")
    rows, skipped = files.read_rows(job.file, job.roles, job.columns, job.reading)
    named = {role: fold(name) for role, name in job.roles.items()}
    fresh = _classifier(job, rows, settings)
    with resumed(fresh, job.state, named | {"columns": [*map(fold, job.columns)]}) as classifier:
        late = 0
        if job.state:
            rows, late = _new_rows(job, rows, classifier)
        given = read(**files.as_arguments(rows))
        for name, label in zip(given.ids or [], given.labels, strict=True):
            if label is not None and label not in classifier.labels:
                raise ConformalError(
                    f"track {name!r}: {unknown('label', label, classifier.labels)}"
                )
        result = classifier.run(**files.as_arguments(rows))
        summary = classify_report.summarize(result, classifier, given.tracks)
        if job.output:
            is_resumed = classifier is not fresh and job.output.is_file()
            write(job.output, classify_report.as_csv(result, job.output if is_resumed else None))
        if job.plot:
            draw_tracks(job.plot, result, classifier)
        favoured = files.in_order(classifier.labels)[-1] if job.is_llr else None
        summary |= {"skipped": skipped, "late_rows": late, "positive_llr": favoured}
        classify_report.show(summary, job.file, job.as_json)
        if job.state:
            classifier.save(job.state)
    return result


def _classifier(job: Job, rows: pl.DataFrame, settings: dict[str, Any]) -> TrackClassifier:
    if job.train:
        if len(job.likelihoods) > 1:
            raise ConformalError("With --train, give one --likelihood to fit to every label.")
        apart, _ = files.read_rows(job.train, job.roles, job.columns, job.reading)
        if job.is_llr:  # nothing to fit, so all of these tracks calibrate
            laws = files.ready_ratios(files.labels_in(apart))
            classifier = TrackClassifier(laws, epsilon=_epsilons(job.epsilons, [*laws]), **settings)
            tracks, truth, *_ = read(**files.as_arguments(apart))
            classifier.run(tracks, truth, groups=tracks.groups)
            return classifier
        return TrackClassifier.train(
            **files.as_arguments(apart),
            likelihood=(job.likelihoods or ["multivariate_gaussian"])[0],
            epsilon=_epsilons(job.epsilons, files.labels_in(apart)),
            **settings,
        )
    labels = files.labels_in(rows)
    if len(labels) < 2 and job.state and job.state.exists():
        labels = files.in_order(getattr(archive.load(job.state), "labels", labels))
    pairs = [text.partition("=") for text in job.likelihoods]
    if not pairs:
        laws = files.ready_ratios(labels)
    elif all(sign and "(" not in name for name, sign, _ in pairs):
        laws = {name.strip(): spec for name, _, spec in pairs}
    elif len(pairs) == len(labels):
        laws = dict(zip(labels, job.likelihoods, strict=True))
    else:
        raise ConformalError(f"Give --likelihood LABEL=SPEC for each of: {', '.join(labels[:40])}.")
    return TrackClassifier(laws, epsilon=_epsilons(job.epsilons, list(laws)), **settings)


def _epsilons(texts: list[str], labels: list[str]) -> dict[str, float]:
    rates = {"": 0.05}
    for label, _, rate in (text.rpartition("=") for text in texts):
        if label and label not in labels:
            raise unknown("label in --epsilon", label, labels)
        try:
            rates[label] = float(rate)
        except ValueError:
            raise ConformalError(
                f'--epsilon must be a number such as 0.05, not "{rate}".'
            ) from None
    return {label: rates.get(label, rates[""]) for label in labels}


def _new_rows(
    job: Job, rows: pl.DataFrame, classifier: TrackClassifier
) -> tuple[pl.DataFrame, int]:
    """The tracks that the state has not answered, and how many rows came too late for theirs.

    Labels filled in since the last run become feedback. A file may have been cut inside its
    last track, so the state also holds the classifier as it was just before that one.
    """
    notes, ids = classifier.notes, rows["track"]
    bookmark = Bookmark(job.file, job.file == "-", notes.get("bookmark"))
    numbers = rows.drop(*job.roles).to_numpy(order="c")
    old = bookmark.seen_before(numbers, rows.select("track"))
    notes["bookmark"] = bookmark.finish()
    answered = ids.head(old).unique(maintain_order=True)
    if old and notes["last_track"] == answered[-1] and (ids[old:] == answered[-1]).any():
        classifier.resume(notes["before_last_track"])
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
            earlier.run(**files.as_arguments(new.filter(pl.col("track") != notes["last_track"])))
        notes["before_last_track"] = earlier.progress()
    return new, int(is_answered[old:].sum())
