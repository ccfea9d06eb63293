"""From format version 1 to version 2."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from conformal_core.data.spellings import instants
from conformal_core.data.times import Times
from conformal_core.inference.martingale import ignores_likelihoods
from conformal_core.interfaces import Setting, learns
from conformal_core.state.atomic import relative_digest
from conformal_core.types import name_of

Saved = dict[str, Any]
COUNTS = ("answered", "offered", "labelled", "weights")  # the first rows of a classifier's tallies
COUNTS_THEN = ("offered_then", "all_offered_then", "all_labelled_then")
FIELDS = ("number", "kind", "used", "decided", "is_final")  # of a track that was held
UNCHANGED: Saved = {"role": "value", "lag": 0, "positions": None, "drift": None}
UNCHANGED["unreported"] = {"starts": {}, "due": None, "spikes": None}


def migrate(content: Saved, folder: Path) -> Saved:
    settings, progress, notes = dict(content["arguments"]), content["progress"], content["notes"]
    is_commands = isinstance(notes, dict) and {"options", "bookmark"} <= notes.keys()
    if "betting" not in settings or type(settings["betting"]).__module__.startswith(
        "conformal_plugins"
    ):
        _widen_ledgers([progress, notes if is_commands else None])
    if content["kind"] == "Monitor":
        _drop_idle_settings(settings)
        state = _monitor(progress, notes if is_commands else {})
        notes = _monitor_notes(notes, folder) if is_commands else notes
        if is_commands and learns(settings["measure"]):
            notes["unknown"] = ["measure", "train"]  # only the fitted measure was saved
        if name_of(type(settings["measure"])) == "class_probability":
            for stream in state["streams"].values():  # it is not recorded whether rows had labels
                stream["columns"] += [one | {"role": "prediction"} for one in stream["columns"]]
    else:
        state = _classifier(progress)
        notes = _classifier_notes(notes, folder) if is_commands else notes
    return {"kind": content["kind"], "settings": settings, "state": state, "notes": notes}


def _drop_idle_settings(settings: Saved) -> None:
    """Version 1 accepted settings that had no effect."""
    if settings["mean_time_between_false_alarms"] is not None:
        del settings["level"]
    scorers = filter(None, (settings["measure"], settings["taxonomy"]))
    if settings["likelihoods"] and not any("likelihoods" in plugin.reads for plugin in scorers):
        setting = Setting(settings["measure"], settings["likelihoods"])
        if ignores_likelihoods(settings["betting"], setting):
            del settings["likelihoods"]


def _monitor(progress: Saved, notes: Saved) -> Saved:
    """The command kept its streams, and their rows and times, in the notes."""
    columns, streams = progress["columns"], {}
    for name, noted in notes.get("streams", {}).items():
        own = noted.get("progress", progress)
        rows, times = noted["rows"], _instants(noted["times"])
        if own["lanes"]:
            timeline = {"rows": rows if len(rows) else None, "times": times, "zone": None}
            streams[name if "progress" in noted else None] = _stream(own, timeline)
            columns = own["columns"]
    if not streams and progress["observations"]:
        streams[None] = _stream(progress, {"rows": None, "times": None, "zone": None})
    return {
        "rows": max(notes.get("rows", 0), progress["observations"]),
        "schema": {"columns": columns} if columns else None,
        "streams": streams,
        "training": None,
        "names": {},
        "pending": None,
    }


def _instants(texts: list[Any]) -> Any:
    """The command kept its times as text."""
    read = instants(Times(np.array(texts, object))) if texts else None
    return texts or None if read is None else read


def _stream(progress: Saved, timeline: Saved) -> Saved:
    return {
        "observations": progress["observations"],
        "columns": [_column(lane, progress["observations"]) for lane in progress["lanes"]],
        "has_ended": progress["log_threshold"] == math.inf,
        "blank": 0,
        "first_unlabelled": progress["observations"],
        "categories": progress["categories"],
        "timeline": timeline,
    }


def _column(lane: Saved, observations: int) -> Saved:
    bets, pattern = dict(lane["bets"]), None
    if whitener := lane["whitener"]:  # its scores become the history that a pattern is fitted to
        categories = np.concatenate(
            [lane["earlier_categories"], lane["categories"][lane["sampled"] :]]
        )
        centred = whitener["recent"]
        if len(whitener["centres"]) == 1:
            categories = np.zeros(len(centred), np.int64)
        if count := min(len(centred), len(categories)):
            categories = categories[-count:]
            scores = centred[-count:] + whitener["centres"].take(categories, mode="clip")
            pattern = {"scores": scores, "categories": categories, "fitted": count}
    return UNCHANGED | {
        "bag": {"scores": lane["scores"], "categories": lane["categories"]},
        "sampled": lane["sampled"],
        "earlier": {"scores": lane["earlier_scores"], "categories": lane["earlier_categories"]},
        "capital": {
            "bets": bets,
            "log_value": lane["log_capital"],
            "log_statistic": lane["log_statistic"],
        },
        "past": pattern and {"breaks": [], "due": observations + 1 + count // 2, "dispersion": 1.0},
        "pattern": pattern,
    }


def _widen_ledgers(node: Any) -> None:
    """The built-in bets' ledgers have gained two rows, and universal's 8 accounts, all empty."""
    for key, part in (
        node.items()
        if isinstance(node, dict)
        else enumerate(node)
        if isinstance(node, list)
        else ()
    ):
        if isinstance(part, np.ndarray) and str(key).endswith("ledger") and len(part) == 3:
            node[key] = np.pad(part, ((0, 2), (0, 8 * (part.shape[1] == 48))))
        _widen_ledgers(part)


def _monitor_notes(notes: Saved, folder: Path) -> Saved:
    options, cut = notes["options"], notes.get("cut")
    kept = {name: part for name, part in notes.items() if name != "streams"}
    return kept | {
        "options": options | {"by": [options["by"]] if options["by"] else []},
        "bookmark": _bookmark(notes["bookmark"], folder),
        "cut": cut
        and {
            "start": cut["start"],
            "tail": cut["tail"],
            "state": _monitor(cut["progress"], cut["notes"]),
            "notes": _monitor_notes(cut["notes"], folder),
        },
    }


def _bookmark(mark: Saved | None, folder: Path) -> Saved | None:
    """Version 1 held the input's absolute path."""
    if mark is None:
        return None
    kept = {name: part for name, part in mark.items() if name != "path"}
    file = mark["path"] and relative_digest(folder / mark["path"], folder)
    return kept | {"file": file}


def _classifier(progress: Saved) -> Saved:
    known = progress["knowledge"]
    *rows, policy = known["tallies"]
    watch = known["watch"]
    timeline = {"rows": known["watched"], "times": None, "zone": None}
    opened = _held(progress["open"])
    undecided = int((opened["is_final"] == 0).sum())
    alarm_fields = "index", "change", "interval", "kind", "column"
    return {
        "tracks": progress["tracks"],
        "categories": progress["categories"],
        "schema": progress["features"] and {"columns": progress["features"]},
        "trained_on": progress["trained_on"],
        "calibration": {
            "scores": known["scores"],
            "final": known["scores"],  # no final evidence exceeds the largest, so this is safe
            "strata": known["shelves"],
            "numbers": np.zeros(len(known["scores"]), np.int64),
        },
        "tracking": {"debts": np.zeros(0), "decided": 0, "cut": 0},
        "births": {
            "earlier": [],
            "generations": np.zeros(undecided, np.int64),
            "sizes": np.full(undecided, len(known["scores"])),
        },
        "admissions": None,
        "is_trained": False,
        "layout": None,
        "labelling": dict(zip((*COUNTS, *COUNTS_THEN), rows, strict=True))
        | {"is_hedged": bool(policy[1])},
        "refitting": {
            "fitted": known["fitted"],
            "labelled": known["labelled"],
            "tracks": known["archive"],
            "labels": known["archive_labels"],
            "strata": known["archive_shelves"],
            "numbers": np.zeros(len(known["archive_labels"]), np.int64),
        },
        "drift": {
            "streams": {("labelled", None): _stream(watch, timeline)} if watch["lanes"] else {},
            "since": 0,
            "alarms": [dict(zip(alarm_fields, alarm, strict=True)) for alarm in known["alarms"]],
        },
        "open": opened,
        "pending": _held(progress["pending"]),
    }


def _held(tracks: Saved) -> Saved:
    kept = {name: part for name, part in tracks.items() if name != "fields"}
    kept |= dict.fromkeys(("is_live", "is_cut"), np.zeros(len(tracks["ids"]), np.int64))
    return kept | dict(zip(FIELDS, tracks["fields"].T.copy(), strict=True))


def _classifier_notes(notes: Saved, folder: Path) -> Saved:
    earlier = notes.get("before_last_track")
    return notes | {
        "unknown": ["train", "model"],  # only what was fitted was saved
        "bookmark": _bookmark(notes["bookmark"], folder),
        "before_last_track": earlier and _classifier(earlier),
    }
