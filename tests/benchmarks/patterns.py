"""Streams with patterns and real series, beside river and ruptures. An argument sets the seeds."""

import sys

import joblib
import numpy as np
import ruptures
from river import drift

import conformal_core as cc
from tests.benchmarks import series
from tests.benchmarks.timing import table
from tests.data import REAL

FIRST = int(sys.argv[1]) if __name__ == "__main__" and sys.argv[1:] else 0
SEEDS = 100


def ours(values, field="index", **options):
    alarms = cc.Monitor(**options).run(values).alarms
    return [getattr(alarm, field) for alarm in alarms if alarm.kind != "dependence"]


def river(detector):
    def rows(values):
        state = detector()
        return [row for row, x in enumerate(values) if state.update(x) or state.drift_detected]

    return rows


def offline(search):
    def rows(values):
        scaled = (values - values.mean()) / values.std()
        return search(model="l2", jump=1).fit_predict(scaled, pen=3 * np.log(len(values)))[:-1]

    return rows


ONLINE = {"Ours": ours, "ADWIN": river(drift.ADWIN), "Page-Hinkley": river(drift.PageHinkley)}
OFFLINE = {
    "`changepoints`": lambda values: [one.change for one in cc.changepoints(values)],
    "ruptures' `Binseg`": offline(ruptures.Binseg),
    "ruptures' `Pelt`": offline(ruptures.Pelt),
    "`Monitor`": lambda values: ours(values, "change"),
    "ADWIN": ONLINE["ADWIN"],
    "No changes": lambda values: [],
}


def study(name, seed):
    values = series.with_step(name, seed)
    found = [ours(values, seed=seed), *(peer(values) for peer in list(ONLINE.values())[1:])]
    return [series.study_figures(rows) for rows in found]


def study_rows():
    means = []
    for name in series.FAMILIES:
        runs = joblib.Parallel(-1)(joblib.delayed(study)(name, FIRST + n) for n in range(SEEDS))
        means.append(np.mean(runs, axis=0))
    for name, mean in zip([*series.FAMILIES, "Mean"], [*means, np.mean(means, 0)], strict=True):
        yield [name, *(f"{alarms:.2f}; {found:.0%}" for alarms, found in mean)]


def nab_rows():
    files = [(data["value"].cast(float).to_numpy(), own) for _, data, own in series.nab_files()]
    methods = {"Ours": ours, "Ours, with `spikes`": lambda values: ours(values, spikes=True)}
    for name, method in (methods | ONLINE).items():
        figures = [series.nab_figures(method(values), own, len(values)) for values, own in files]
        yield [name, *series.nab_summary(figures)]


def tcpd_rows():
    cases = list(series.tcpd_series())
    for name, method in OFFLINE.items():
        found = {case: (method(values), marked, len(values)) for case, values, marked in cases}
        f1 = {case: series.f1(*run[:2]) for case, run in found.items()}
        covering = np.mean([series.covering(*run) for run in found.values()])
        yield [name, np.mean(list(f1.values())), covering, f1["well_log"], f1["run_log"]]


if __name__ == "__main__":
    table("Pattern study: false alarms a run; step found", ["Family", *ONLINE], study_rows())
    if REAL.exists():
        table("NAB", ["Method", "Windows hit, of 55", "Alarms outside", "Score"], nab_rows())
        table("TCPD", ["Method", "F1", "Covering", "F1, well log", "F1, run log"], tcpd_rows())
