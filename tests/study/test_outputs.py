import re
import shutil
from pathlib import Path

import pytest

from conformal_core.study import TrackSet, compare, shipped
from conformal_core.study.plan import read_plan
from tests.data import REAL, STAND_IN, real

LONG = "a name that goes on for far longer than any panel is wide, and on"
STREAM = {"before": "gaussian", "after": "gaussian({size})", "change": 50, "length": 100}


def flaky(values):
    assert values[0] > 0, "it broke"
    return [60]


def test_every_output_counts_the_runs_behind_a_figure(tmp_path):
    methods = [{"detector": flaky}, {"name": "never", "detector": lambda values: [1.5]}]
    scenario = STREAM | {"after": "gaussian(1)"}
    result = compare({"seeds": 10, "scenarios": [scenario], "methods": methods}, jobs=1)
    count = sum(row["failure"] is None for row in result.rows)
    assert 0 < count < 10 and f"for {10 - count} of 10 seeds" in result.failures[0]
    assert "must return row numbers" in result.failures[1]
    for name in "a.md", "a.tex":
        result.write(tmp_path / name)
        assert all(f"(n = {n})" in (tmp_path / name).read_text() for n in (count, 0))
    assert result.document()["summary"][0]["counts"]["delay"] == count
    assert f"flaky (n ≥ {count})" in [text.get_text() for text in result.plot().legends[0].texts]


def test_seeds_that_agree_on_the_same_data_are_no_evidence_against_a_guarantee():
    tracks = [[-9.0]] * 30 + [[9.0]] * 30 + [[5.0]] + [[-9.0]] * 9
    drawn = TrackSet(tracks, [0] * 30 + [1] * 30 + [0] * 10, STAND_IN)
    scenario = {"scenario": lambda rng: drawn, "skip": 60}
    result = compare({"scenarios": [scenario], "methods": [{"measure": "s_tau"}]}, jobs=1)
    assert result.summary[0]["error:0"].mean == pytest.approx(0.1)
    assert not result.summary[0]["exceeds"] and "same data" in result.tables()[0].caption


def test_latex_is_booktabs_with_each_columns_decimals_aligned(tmp_path):
    scenario = STREAM | {"name": "μ = {size}", "grid": {"size": [0.5, 9]}}
    methods = [{"betting": "universal"}, {"betting": "power"}]
    compare({"seeds": 4, "scenarios": [scenario], "methods": methods}, jobs=1).write(
        tmp_path / "a.tex"
    )
    first = (tmp_path / "a.tex").read_text().partition(r"\bottomrule")[0]
    assert r"{llr@{\,}l" in first and r"\toprule" in first and r"$\mu$ = 9" in first
    rows = [
        line.split(" & ")[2::2]
        for line in first.partition(r"\midrule")[2].splitlines()
        if "&" in line
    ]
    for column in zip(*rows, strict=True):
        assert len({len(re.sub(r"^[^.]*|\$", "", cell)) for cell in column if cell != "--"}) == 1


@pytest.mark.parametrize(
    ("scenario", "method", "sizes"),
    [
        (STREAM, {"grid": {"level": [0.1, 0.01]}}, ["1", "2", "3"]),
        (STREAM, {"sweep": {"level": [0.9, 0.5]}}, [1]),
        (STREAM, {"grid": {"level": [0.1, 0.01]}}, list(range(13))),
        ({"likelihoods": STAND_IN, "tracks": 50, "skip": "{size}"}, {"measure": "s_tau"}, [1, 2]),
    ],
)
def test_nothing_in_a_figure_is_clipped(scenario, method, sizes):
    scenarios = [scenario | {"name": LONG, "grid": {"size": sizes}}]
    methods = [method | {"name": f"{n} {LONG}"} for n in range(3)]
    figure = compare({"seeds": 2, "scenarios": scenarios, "methods": methods}, jobs=1).plot()
    figure.draw_without_rendering()
    drawn, (width, height) = figure.get_tightbbox(), figure.get_size_inches()
    assert drawn.x0 >= 0 and drawn.y0 >= 0 and drawn.x1 <= width and drawn.y1 <= height


@pytest.mark.parametrize("path", sorted(shipped.BENCHMARKS.glob("*.toml")), ids=lambda x: x.stem)
def test_every_benchmark_is_a_sound_study(path):
    if "\nfile = " in path.read_text(encoding="utf-8"):
        real("nab")
    assert read_plan(path, data=REAL).cells


def test_the_track_paper_is_reproduced_beside_its_figures(conformal):
    printed = conformal("reproduce", "tracks", "--quick", "--jobs", 1, "--plot", "a.svg").out
    assert all(words in printed for words in ("[32.6 (2.89)]", "[58.35 (5.26)]", "Left out"))
    assert "No outliers" in Path("a.svg").read_text()


def test_outliers_from_real_pools_break_walds_test_and_not_the_guarantee():
    result = compare(shipped.PAPERS / "tracks_resampled.toml", jobs=1, quick=True, data=real(""))
    last = result.summary[-3]
    assert last["sprt_error:clutter"].mean > 0.15 and last["error:clutter"].mean < 0.055


def test_the_changepoint_papers_own_method_is_in_its_quick_run(conformal, monkeypatch):
    assert (
        read_plan(shipped.PAPERS / "changepoint.toml", True).cells[0].method.name
        == "isotonic R=5000"
    )
    for path in shutil.copytree(shipped.PAPERS, Path("papers")).iterdir():  # a tenth of the size
        text = path.read_text(encoding="utf-8").replace(
            "5000, length = 10000", "500, length = 1000"
        )
        path.write_text(
            text.replace("simulations=5000", "simulations=50").replace(
                "simulations=500", "simulations=50"
            ),
            encoding="utf-8",
        )
    monkeypatch.setattr(shipped, "PAPERS", Path("papers"))
    printed = conformal("reproduce", "changepoint", "--quick", "--jobs", 1).out
    assert all(words in printed for words in ("[126.6 (11.3)]", "[109.7 (12.6)]", "optimal"))
    assert Path("changepoint.png").exists()
