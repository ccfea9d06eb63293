"""Plugins are really installed, or really broken, in a separate environment."""

import shutil
from pathlib import Path

import pytest

import conformal_core as cc
from conformal_core.plugin.registry import registry
from tests.data import ROOT

STUDY = """seeds = 3
[[scenarios]]
before = "laplace"
after = "laplace(3)"
change = 50
length = 400
[[methods]]
betting = "halves"
"""
USE = """
import conformal_core as cc
laws = {"a": "laplace(-1)", "b": "laplace(1)"}
classifier = cc.TrackClassifier(laws, "votes", "long_or_short")
print(classifier.run([[-1.0]] * 30 + [[1.0]], ["a"] * 31).sets[-1], classifier.settings["versions"])
"""
RIVAL = """
import conformal_core as cc
class Power(cc.BettingFunction):
    def bet(self, p_values, state):
        return 0 * p_values, state
@cc.hookimpl
def conformal_register(register):
    register(Power), register(Power)
"""


def add_package(environment, name, entry_points, source=""):
    (info := environment.packages / f"{name}-1.0.dist-info").mkdir()
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(entry_points)
    (environment.packages / f"{name}.py").write_text(source)


def test_the_example_package_works_by_name_everywhere(environment):
    environment.install(shutil.copytree(ROOT / "plugins" / "example", Path("example").resolve()))
    assert environment.run("-c", USE).out == "[False  True] {'conformal_example': '0.1.0'}\n"
    Path("stream.csv").write_text("\n".join(map(str, range(200))))
    assert environment.conformal("monitor", "stream.csv", "--betting", "halves", "--json").json[
        "alarms"
    ]
    Path("study.toml").write_text(STUDY)
    assert (
        environment.conformal("compare", "study.toml", "--json").json["summary"][0][
            "log10_capital"
        ]["mean"]
        > 2
    )
    names = "laplace", "votes", "long_or_short", "halves", "weekend"
    script = f"from conformal_core import checks; print([f for n in {names} for f in checks.check(n).values() if f])"
    assert environment.run("-c", script).out == "[]\n"


def test_four_commands_lead_from_nothing_to_a_checked_and_compared_plugin(environment):
    assert environment.conformal("plugins", "new", "my-idea").status == 0
    environment.install(Path("my-idea").resolve())
    assert environment.conformal("plugins", "check", "my_idea").status == 0
    assert (
        "my_idea"
        in environment.conformal(
            "compare", "my-idea/study.toml", "--plot", "a.png", "--jobs", 1
        ).out
    )
    assert Path("a.png").stat().st_size > 10_000
    assert "6 passed" in environment.run("-m", "pytest", "my-idea").out


@pytest.mark.parametrize(
    "kind",
    [
        "measure",
        "likelihood",
        "taxonomy",
        "forecaster",
        "scenario",
        "detector",
        "predictor",
        "metric",
    ],
)
def test_every_kind_of_new_plugin_passes_its_checks_and_its_study(conformal, monkeypatch, kind):
    from conformal_core.plugin.registry import Registry, registry

    monkeypatch.setattr(registry(), "entries", dict(registry().entries))
    assert conformal("plugins", "new", kind[:4], "--kind", kind).status == 0
    monkeypatch.syspath_prepend(kind[:4])
    __import__(f"{kind[:4]}_plugin").conformal_register(
        lambda plugin: Registry.add(registry(), plugin)
    )
    assert conformal("plugins", "check", kind[:4]).status == 0
    assert conformal("compare", f"{kind[:4]}/study.toml", "--quick", "--jobs", 1).status == 0
    assert "not empty" in conformal("plugins", "new", ".").complaint


def test_broken_and_rival_packages_stop_nothing_else(environment):
    add_package(
        environment, "broken", "[conformal_core]\nbroken = broken\n", "raise ImportError('no GPU')"
    )
    add_package(environment, "rival", "[conformal_core]\none = rival\ntwo = rival\n", RIVAL)
    listed = environment.conformal("plugins", "list", "--json").json
    assert listed["failures"] == {"broken (broken)": "ImportError: no GPU"}
    assert [one["package"] for one in listed["plugins"] if one["name"] == "power"] == [
        "rival",
        "conformal_core",
    ]
    assert "no GPU" in environment.conformal("plugins", "show", "its_plugin").complaint
    assert (
        '"rival.power" (betting) or "conformal_core.power"'
        in environment.conformal("plugins", "show", "power").complaint
    )
    assert "rival 1.0" in environment.conformal("plugins", "show", "rival.power").out


def test_an_unrelated_packages_broken_metadata_is_one_line(environment):
    add_package(environment, "unrelated", "this is not\nan entry point\n")
    outcome = environment.conformal("plugins", "show", "universal")
    (line,) = outcome.err.splitlines()
    assert "unrelated-1.0.dist-info/entry_points.txt" in line
    assert outcome.status == 0


def test_discovery_imports_nothing_heavy(environment):
    script = "import sys, conformal_core as cc; cc.resolve('universal'); print(*sys.modules)"
    assert not {"numba", "scipy", "matplotlib", "polars", "sklearn"} & set(
        environment.run("-c", script).out.split()
    )


def test_a_plugin_keeps_its_name_beside_a_built_in_of_another_kind(monkeypatch):
    monkeypatch.setattr(registry(), "entries", dict(registry().entries))
    own = cc.register(type("Gap", (cc.NonconformityMeasure,), {"score": lambda _, t, y: t.values}))
    assert type(cc.component("gap")) is own is not type(cc.resolve("gap", "metric"))
