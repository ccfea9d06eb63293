import subprocess
import sys
from pathlib import Path


def test_the_demo_runs_both_jobs(conformal):
    document = conformal("demo", "--json", "--plot", "demo.png").json
    assert [alarm["kind"] for alarm in document["monitor"]["alarms"]] == ["level_up", "spread_down"]
    notice, drop = document["cycle"]["alarms"]
    assert (notice["pattern"], drop["kind"]) == ("a cycle of 24 rows (one day)", "level_down")
    assert document["classify"]["error"]["bird"] < 0.06 < document["classify"]["sprt_error"]["bird"]
    assert sorted(path.name for path in Path().iterdir()) == [
        "demo-cycle.png",
        "demo-tracks.png",
        "demo.png",
    ]


def test_plugins_are_listed_and_shown(conformal):
    assert "s_tau(alpha=0.03, beta=0.03)" in conformal("plugins").out
    shown = conformal("plugins", "show", "optimal", "--json").json
    assert (shown["kind"], shown["package"], shown["parameters"]) == (
        "betting",
        "conformal_core",
        {"change": None},
    )


def test_a_failed_check_sets_the_exit_status(conformal, monkeypatch):
    monkeypatch.setattr("conformal_plugins.betting.power.Power.bet", lambda _, p, state: (p, state))
    outcome = conformal("plugins", "check", "power")
    assert (outcome.status, outcome.out.count("FAIL")) == (1, 1)


def test_help_does_not_wait_for_numpy():
    script = "import sys; from conformal_core.cli import run; run(['--help']); assert 'numpy' not in sys.modules"
    assert b"monitor" in subprocess.check_output([sys.executable, "-c", script])
