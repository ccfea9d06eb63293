import contextlib

import attrs
import pytest
from hypothesis import given
from hypothesis import strategies as st

import conformal_core as cc
from conformal_core.plugin.registry import registry
from conformal_core.plugin.specs import describe


def test_a_string_a_table_and_an_instance_agree():
    measure = cc.resolve("extended_s(d=2)")
    assert measure == cc.resolve({"name": "extended_s", "d": 2}) == cc.component("extended_s", d=2)
    assert cc.resolve(measure, "measure") is measure
    assert describe(measure) == "extended_s(alpha=0.03, beta=0.03, d=2, c=None)"


def test_specs_nest():
    table = {"name": "mixture", "parts": ["universal", {"name": "power", "exponent": 0.5}]}
    assert cc.resolve("mixture([universal, power(0.5)])") == cc.resolve(table)


def test_results_record_defaults_seed_and_versions():
    settings = cc.Monitor(betting="power", seed=3).run([1.0]).settings
    assert (settings["betting"], settings["seed"]) == ("power(exponent=0.92)", 3)
    assert settings["versions"]["conformal_core"]


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("simple_jumpr", 'Did you mean "simple_jumper"'),
        ("simple_jumper(j=0.5)", 'Did you mean "jump"'),
        ("simple_jumper(jump=2)", "jump must be a number above 0 and at most 1, not 2"),
        ("simple_jumper(jump='a')", "jump must be a number"),
        ("simple_jumper(jump=0.1, jump=0.2)", "twice|Cannot read"),
        ("simple_jumper(jump=1/100)", "only plugin names and literals"),
        ("simple_jumper(", "Cannot read"),
        ("optimal", "change"),
        ("gaussian", "Unknown betting"),
        ("3", "not a betting"),
        ("mixture([" * 20 + "power" + "])" * 20, "at most 16 deep"),
        ("power" + " " * 100_000, "at most 100,000 characters"),
        ("isotonic(5, 100000000, 100000000)", "limits"),
    ],
    ids=lambda text: text[:30],
)
def test_a_bad_spec_is_named(spec, message):
    with pytest.raises(cc.ConformalError, match=message):
        cc.resolve(spec, "betting")


@pytest.mark.parametrize("call", ["open({!r}, 'w')", "__import__('pathlib').Path({!r}).touch()"])
def test_nothing_in_a_spec_runs(tmp_path, call):
    with pytest.raises(cc.ConformalError):
        cc.resolve(f"power(exponent={call.format(str(tmp_path / 'made'))})")
    assert not (tmp_path / "made").exists()


@given(
    st.floats(-1e300, 1e300), st.floats(1e-300, 1e300), st.lists(st.floats(-1.9, 1.9), min_size=1)
)
def test_a_described_plugin_reads_back_equal(mean, sd, bets):
    jumper = cc.component("simple_jumper", bets=bets)
    for plugin in (
        cc.component("gaussian", mean=mean, sd=sd),
        cc.component("mixture", parts=[jumper]),
    ):
        assert cc.resolve(describe(plugin)) == plugin


NAMES = st.sampled_from(sorted(name for name, _, _ in registry().entries))
ATOMS = NAMES | st.sampled_from(
    ["0", "-1", "0.5", "1e999", "9" * 400, "None", "true", "'t'", "b''", "1j", "{}"]
)
SPECS = st.recursive(
    ATOMS,
    lambda inner: (
        st.builds("[{}]".format, st.lists(inner, max_size=3).map(",".join))
        | st.builds("{}({})".format, NAMES, st.lists(inner, max_size=4).map(",".join))
    ),
    max_leaves=8,
)


@given(SPECS | st.text() | st.text("power()[],=.*-01'\\\0 \n"))
def test_any_text_gives_a_plugin_or_a_clear_error(text):
    with contextlib.suppress(cc.ConformalError):
        assert describe(cc.resolve(text))


def test_a_class_registered_in_a_notebook_can_be_redefined(monkeypatch):
    monkeypatch.setattr(registry(), "entries", dict(registry().entries))
    for sign in 1, -1:

        @cc.register
        @attrs.frozen
        class Signed(cc.NonconformityMeasure):
            factor: float = cc.number(sign)

            def score(self, tracks, label):
                return self.factor * tracks.values

        cc.register(Signed)
        assert cc.Monitor("signed").settings["measure"] == f"signed(factor={float(sign)})"


def test_an_incomplete_plugin_cannot_be_registered():
    with pytest.raises(cc.ConformalError, match="must define bet"):
        cc.register(type("Idle", (cc.BettingFunction,), {}))
