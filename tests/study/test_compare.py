import importlib
import os
import tomllib
from pathlib import Path

import attrs
import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import stats

import conformal_core as cc
from conformal_core.study import cache, compare, likelihood_ratio_benchmark, workers
from tests.data import ROOT

STUDY = """
seeds = 6
baseline = "universal"

[[scenarios]]
name = "shift_{shift} & $"
before = "gaussian"
after = "gaussian(mean={shift})"
change = 200
length = 400
grid = { shift = [0.01, 2] }

[[methods]]
betting = "universal"

[[methods]]
measure = "likelihood_ratio"
betting = { name = "optimal", change = "{change}" }
name = "optimal"
grid = { level = [0.01, 0.001] }
"""
CLUSTER = """
import sys, threading, time, tomllib
from distributed import Client, LocalCluster
from conformal_core.study import compare

if __name__ == "__main__":
    scenario = {"before": "laplace", "length": 20_000}
    study = {"seeds": 150, "batch": 1, "scenarios": [scenario], "methods": [{"betting": "halves"}]}
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(**options) as cluster, Client(cluster) as client:
        def lose_a_worker():
            while not (busy := [w for w, keys in client.has_what().items() if keys]):
                time.sleep(0.005)
            pid = client.run(lambda: __import__("os").getpid(), workers=busy[:1])[busy[0]]
            __import__("os").kill(pid, 9)
            print("lost")
        threading.Thread(target=lose_a_worker).start()
        there = compare(study, scheduler=cluster.scheduler_address)
        print(there.failures)
    print([r["log10_capital"] for r in there.rows] == [r["log10_capital"] for r in compare(study, jobs=1).rows])
"""


@attrs.frozen
class Cheat(cc.BettingFunction):
    mode: str = "win"

    def bet(self, p_values, state):
        if self.mode == "crash":
            os._exit(1)
        return np.full(len(p_values), 0.1 if self.mode == "win" else np.nan), state


def timeless(comparison):
    return [row | {"seconds": 0} for row in comparison.rows]


@pytest.fixture
def study():
    return tomllib.loads(STUDY)


def test_methods_meet_the_same_data_and_misses_count(study):
    result = compare(study, jobs=1)
    table = pd.DataFrame(result.rows)
    assert len(table) == len(pl.DataFrame(result.rows)) == 2 * 3 * 6
    assert (table.groupby(["scenario", "seed"]).benchmark.nunique() == 1).all()
    assert (table[table["grid:shift"] == 0.01][["missed", "delay"]] == [1, 200]).all(axis=None)
    delays = table[table["grid:shift"] == 2].pivot(index="seed", columns="method", values="delay")
    paired = stats.ttest_rel(
        delays["optimal level=0.001"], delays["universal"]
    ).confidence_interval()
    mean, margin = result.summary[-1]["differences"]["delay"]
    assert (mean - margin, mean + margin) == pytest.approx(tuple(paired))


def test_results_do_not_depend_on_the_workers(study):
    assert timeless(compare(study, jobs=1)) == timeless(compare(study, jobs=2))


def test_a_cheat_is_flagged_and_failures_spare_the_rest(study):
    study["methods"][1:] = [
        {"name": mode, "betting": Cheat(mode)} for mode in ("win", "nan", "crash")
    ]
    study |= {"batch": 6, "scenarios": [{"before": "gaussian", "length": 100}]}
    result = compare(study, jobs=2)
    assert {row["method"]: row["exceeds"] for row in result.summary} == {
        "universal": [],
        "win": ["false_alarm"],
    }
    assert ["NaN" in result.failures[0], "crashed" in result.failures[1]] == [True, True]


def test_an_interrupted_study_resumes(study, tmp_path, monkeypatch):
    real, calls = workers.run_batch, []

    def interrupted(*task):
        if len(calls) == 4:
            raise KeyboardInterrupt
        calls.append(task)
        return real(*task)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(workers, "run_batch", interrupted)
        compare(study, jobs=1, cache=tmp_path)
    resumed = compare(study, jobs=1, cache=tmp_path)
    assert resumed.reused == sum(len(seeds) for _, seeds in calls) > 0
    assert timeless(resumed) == timeless(compare(study, jobs=1))


def test_a_run_is_not_reused_once_its_spec_data_or_plugin_changes(conformal, monkeypatch, rng):
    from conformal_core.plugin.registry import registry

    def reused(betting="power"):
        Path("s.toml").write_text(
            f'seeds = 2\n[[scenarios]]\nfile = "a.csv"\ncolumn = "x"\n[[methods]]\nbetting = "{betting}"'
        )
        return conformal("compare", "s.toml", "--jobs", 1, "--json").json["reused"]

    pl.DataFrame({"x": rng.normal(size=50)}).write_csv("a.csv")
    assert [reused(), reused(), reused("power(0.92)"), reused("power(0.5)")] == [0, 2, 2, 0]
    pl.DataFrame({"x": rng.normal(size=50)}).write_csv("a.csv")
    assert [reused(), reused()] == [0, 2]
    entries = {key: entry._replace(version="9") for key, entry in registry().entries.items()}
    monkeypatch.setattr(registry(), "entries", entries)
    assert reused() == 0


def test_every_output_is_written(conformal):
    Path("s.toml").write_text(STUDY)
    outputs = [
        word for suffix in ("csv", "json", "md", "tex") for word in ("--output", f"out.{suffix}")
    ]
    assert (
        "Paired differences"
        in conformal("compare", "s.toml", "--jobs", 1, "--plot", "a.svg", *outputs).out
    )
    assert len(pd.read_csv("out.csv")) == 36
    assert (
        r"shift\_2 \& \$" in Path("out.tex").read_text()
        and r"shift\_2 \& \$" in Path("out.md").read_text()
    )
    assert "Mean delay" in Path("a.svg").read_text()


def test_a_file_of_tracks_is_shuffled_by_seed(conformal):
    conformal("demo", "--folder", ".")
    study = {
        "seeds": 3,
        "scenarios": [{"file": "tracks.csv", "track": "track", "llr": "llr"}],
        "methods": [{"measure": "s_tau"}],
    }
    rows = compare(study, jobs=1).rows
    assert len({row["multi_label"] for row in rows}) == 3
    assert len({row["sprt_error:bird"] for row in rows}) == 1


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("seeds", "seed", 'Unknown key "seed". Did you mean "seeds"'),
        ("length", "lenght", 'scenario 1: Unknown key "lenght". Did you mean "length"'),
        ("length = 400", "", 'it needs the key "length"'),
        (
            'betting = "universal"',
            'beting = "universal"',
            'method 1: Unknown key "beting". Did you mean "betting"',
        ),
        ('"optimal",', '"optimum",', 'method 2: Unknown betting "optimum". Did you mean "optimal"'),
        ("{change}", "{chang}", 'Did you mean "change"'),
        ("level =", "levl =", 'Did you mean "level"'),
        ("0.001]", "7]", "level must be"),
        ('baseline = "universal"', 'baseline = "universe"', 'Did you mean "universal"'),
        ("change = 200", "change = 400", "below length"),
        ("seeds = 6", "seeds = 999999999", "at most 1,000,000"),
        ("seeds = 6", "seeds = ", "line 2"),
    ],
)
def test_a_mistake_is_named_before_any_run(conformal, old, new, message):
    Path("s.toml").write_text(STUDY.replace(old, new, 1))
    assert message in conformal("compare", "s.toml").complaint
    assert not Path("s.runs").exists()


def test_a_cluster_gives_the_same_results_though_a_worker_is_lost(environment):
    import shutil

    environment.install(shutil.copytree(ROOT / "plugins" / "example", Path("example").resolve()))
    Path("cluster.py").write_text(CLUSTER)
    outcome = environment.run("cluster.py")
    assert outcome.out.split() == ["lost", "[]", "True"], outcome.err


def test_the_benchmark_has_its_exact_expectation(rng):
    runs = [np.append(rng.normal(size=5000), rng.normal(0.5, 1, 5000)) for _ in range(300)]
    mean = np.mean([likelihood_ratio_benchmark(x, "gaussian", "gaussian(0.5)", 5000) for x in runs])
    assert mean == pytest.approx(131.64, abs=2)


def test_a_run_is_not_reused_once_a_module_that_its_plugin_imports_changes(tmp_path, monkeypatch):
    (tmp_path / "own_plugin.py").write_text("import os, own_helpers as helpers\n")
    (tmp_path / "own_helpers.py").write_text("from own_constants import RATE\n")
    monkeypatch.syspath_prepend(tmp_path)

    def digest(rate):
        (tmp_path / "own_constants.py").write_text(f"RATE = {rate}\n")
        cache._read.cache_clear()  # as in a new process
        return cache._source_digest(importlib.import_module("own_plugin").__name__)

    assert digest(1) == digest(1) != digest(2)


def test_a_figure_from_fewer_runs_than_seeds_says_how_many():
    scenario = {"before": "gaussian", "after": "gaussian(0.7)", "change": 100, "length": 130}
    methods = [{"betting": "universal", "level": 0.1}]
    found = compare({"seeds": 20, "scenarios": [scenario], "methods": methods}, jobs=1)
    count = sum(row["position_error"] is not None for row in found.rows)
    assert 0 < count == found.document()["summary"][0]["counts"]["position_error"] < 20
    assert found.tables()[0].cells[1][-2].endswith(f"(n = {count})")


def test_a_table_says_that_seeds_do_not_vary_a_files_data(tmp_path, rng):
    pl.DataFrame({"x": rng.normal(size=50)}).write_csv(tmp_path / "a.csv")
    scenario = {"file": str(tmp_path / "a.csv"), "column": "x"}
    found = compare({"seeds": 2, "scenarios": [scenario], "methods": [{"level": 0.1}]}, jobs=1)
    assert "and not the data" in found.tables()[0].caption


def test_a_scheduler_without_workers_is_named():
    distributed = pytest.importorskip("distributed")
    options = {"n_workers": 0, "host": "127.0.0.1", "dashboard_address": None}
    with distributed.LocalCluster(**options) as cluster, pytest.warns(match="has no workers"):
        assert not list(workers.on_cluster([], cluster.scheduler_address))
