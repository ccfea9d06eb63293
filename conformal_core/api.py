"""The public names, each of which is reached as `conformal_core.NAME`."""

from conformal_core.compiled import helper, kernel, summing_helper
from conformal_core.data.batch import Tracks
from conformal_core.data.series import Change, Series
from conformal_core.inference.draws import random_key
from conformal_core.inference.martingale import martingale
from conformal_core.inference.ranks import online_p_values
from conformal_core.interfaces import (
    AnytimeMeasure,
    BettingFunction,
    Forecaster,
    FullMeasure,
    Likelihood,
    NonconformityMeasure,
    Scores,
    Setting,
    Taxonomy,
)
from conformal_core.offline.changepoints import Changepoint, Changepoints, changepoints
from conformal_core.plugin.parameters import array, arrays, flag, integer, number, numbers
from conformal_core.plugin.registry import hookimpl, register
from conformal_core.plugin.specs import component, resolve
from conformal_core.progress_bar import progress
from conformal_core.state.archive import load
from conformal_core.streams.monitor import Monitor
from conformal_core.streams.results import Alarm, Trace
from conformal_core.tracks.classifier import TrackClassifier
from conformal_core.tracks.results import Prediction, TrackResult
from conformal_core.types import Bools, ConformalError, Floats, Ints, State

__all__ = [
    "Alarm",
    "AnytimeMeasure",
    "BettingFunction",
    "Bools",
    "Change",
    "Changepoint",
    "Changepoints",
    "ConformalError",
    "Floats",
    "Forecaster",
    "FullMeasure",
    "Ints",
    "Likelihood",
    "Monitor",
    "NonconformityMeasure",
    "Prediction",
    "Scores",
    "Series",
    "Setting",
    "State",
    "Taxonomy",
    "Trace",
    "TrackClassifier",
    "TrackResult",
    "Tracks",
    "array",
    "arrays",
    "changepoints",
    "component",
    "flag",
    "helper",
    "hookimpl",
    "integer",
    "kernel",
    "load",
    "martingale",
    "number",
    "numbers",
    "online_p_values",
    "progress",
    "random_key",
    "register",
    "resolve",
    "summing_helper",
]
