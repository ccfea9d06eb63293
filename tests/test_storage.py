import contextlib
import copy
import datetime
import enum
import json
import os
import pickle
import resource
import signal
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import conformal_core as cc
from conformal_core.state.atomic import locked
from tests.data import ROOT, STAND_IN, autoregression, stand_in

FIXTURES = Path(__file__).with_name("fixtures")
# Every built-in in a new process: the first run saves halfway, and both print what follows.
EVERY_PLUGIN = """
import hashlib, sys
import numpy as np, conformal_core as cc
from conformal_core.checks.common import laws
from conformal_core.checks.common import sample
from conformal_core.interfaces import learns
from conformal_core.plugin.registry import registry

def build(kind, plugin):
    if kind == "likelihood":
        size = plugin.features or 1
        return "tracks" if size == 1 else "vectors", cc.TrackClassifier({0: plugin, 1: laws(size)[1]})
    if kind == "taxonomy" or "tracks" in getattr(plugin, "accepts", ()):
        return "tracks", cc.TrackClassifier(dict(enumerate(laws())), **{kind: plugin})
    if kind == "forecaster":
        return "values", cc.Monitor(forecaster=plugin)
    shape = getattr(plugin, "accepts", ["values"])[0]
    train = sample(shape, 5)[0].values if kind == "measure" and learns(plugin) else None
    known = laws() if "likelihoods" in getattr(plugin, "reads", ["likelihoods"]) else None
    return shape, cc.Monitor(**{kind: plugin}, likelihoods=known, train=train)

def feed(owner, shape, seed):
    batch, labels = sample(shape, seed)
    if isinstance(owner, cc.Monitor):
        return owner.run(batch.values.cumsum(0) if entry.kind == "forecaster" else batch.values + seed, labels).log10_martingale
    grouped = owner.config.reads("groups")
    live = list(owner.observe("open", batch.values[:1], group=1 if grouped else None).p_values.values())
    for name in owner.pending:
        owner.feedback(name, 1)
    some = [None if n % 40 == 0 else label for n, label in enumerate(labels)]
    ids = [(seed, n) for n in range(len(batch))]
    return np.append(owner.run(batch, some, ids=ids, groups=batch.groups if grouped else None).p_values, live)

for entry in registry().entries.values():
    if entry.kind in ("scenario", "detector", "predictor", "metric"):
        continue
    plugin = entry.plugin.example()
    shape, owner = build(entry.kind, plugin)
    if sys.argv[1] == "save":
        feed(owner, shape, 0)
        owner.save(entry.name)
    else:
        owner = cc.load(entry.name, [getattr(plugin, "model", None)])
    print(entry.name, hashlib.sha256(feed(owner, shape, 1)).hexdigest())
"""
KILLED = """
import os, random, signal, sys, time
import numpy as np, conformal_core as cc
old, new = cc.Monitor(), cc.Monitor()
old.run(np.zeros(20_000)), new.run(np.zeros(30_000)), old.save("state")
random.seed(0)
for _ in range(200):
    if not (child := os.fork()):
        while True:
            for monitor in new, old:
                monitor._last_file = None
                monitor.save("state")
    time.sleep(random.uniform(0, 0.02))
    os.kill(child, signal.SIGKILL), os.waitpid(child, 0)
    print(cc.load("state").observations)
"""


def python(script, *words, **options):
    done = subprocess.run(
        [sys.executable, "-c", script, *words], capture_output=True, text=True, **options
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture
def saved(tmp_path, rng):
    (monitor := cc.Monitor()).run(rng.normal(size=500))
    monitor.save(path := tmp_path / "state")
    return path


def rewrite(source, target, edit):
    with zipfile.ZipFile(source) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    document = json.loads(members["state.json"])
    edit(document, members)
    with zipfile.ZipFile(target, "w") as archive:
        for name, data in (members | {"state.json": json.dumps(document)}).items():
            archive.writestr(name, data)


def test_every_built_in_resumes_identically_in_a_new_process(tmp_path):
    first, second = (python(EVERY_PLUGIN, mode, cwd=tmp_path) for mode in ("save", "load"))
    assert first == second
    assert len(first.splitlines()) > 50


@given(
    cut=st.integers(0, 700),
    seed=st.integers(0, 20),
    way=st.sampled_from(["save", "pickle", "deepcopy"]),
)
def test_a_twin_made_at_any_moment_goes_on_identically(tmp_path_factory, cut, seed, way):
    def twin(original):
        original.save(path := tmp_path_factory.mktemp("twin") / "state")
        ways = {
            "save": lambda _: cc.load(path),
            "pickle": lambda x: pickle.loads(pickle.dumps(x)),
            "deepcopy": copy.deepcopy,
        }
        return ways[way](original)

    rng = np.random.default_rng(seed)
    values = np.column_stack([autoregression(rng, 0.7, 700), rng.normal(np.arange(700) // 400 * 3)])
    groups = rng.choice(["a", "b"], 700)
    (monitor := cc.Monitor(memory=256, taxonomy="group")).run(values[:cut], groups=groups[:cut])
    theirs, ours = (one.run(values[cut:], groups=groups[cut:]) for one in (twin(monitor), monitor))
    assert (theirs.alarms, theirs.log10_martingale.tolist()) == (
        ours.alarms,
        ours.log10_martingale.tolist(),
    )
    tracks, labels = stand_in(rng, 350, length=4)
    (classifier := cc.TrackClassifier(STAND_IN)).run(tracks[: cut // 2], labels[: cut // 2])
    theirs, ours = (one.run(tracks, labels) for one in (twin(classifier), classifier))
    np.testing.assert_array_equal(theirs.p_values, ours.p_values)


def test_released_files_open_and_go_on_as_they_did():
    """The files in `fixtures` are never to be written again: users have ones like them."""
    monitor = cc.load(FIXTURES / "monitor-1.state")
    classifier = cc.load(FIXTURES / "classifier-1.state")
    assert monitor.patterns and monitor.run(monitor.notes["next"]).alarms == []
    assert [alarm.kind for alarm in monitor.run(np.add(monitor.notes["next"], 20)).alarms] == [
        "level_up"
    ]
    classifier.feedback("pending", "drone")
    assert classifier.observe("open", 2.0).p_values == pytest.approx(classifier.notes["expected"])


def test_a_kill_at_any_moment_leaves_the_old_or_the_new_state(tmp_path):
    assert set(python(KILLED, cwd=tmp_path).split()) == {"20000", "30000"}


def test_a_full_disk_destroys_nothing(saved, rng):
    before, monitor = saved.read_bytes(), cc.load(saved)
    monitor.run(rng.normal(size=5000))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, limits[1]))
    try:
        with pytest.raises(cc.ConformalError, match="Cannot save"):
            monitor.save(saved)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits), signal.signal(signal.SIGXFSZ, handler)
    assert saved.read_bytes() == before
    assert not list(saved.parent.glob("*.partial"))


def test_a_second_writer_is_refused(saved):
    first, second = cc.load(saved), cc.load(saved)
    first.update(1.0), first.save(saved)
    with pytest.raises(cc.ConformalError, match="Another writer"):
        second.save(saved)
    script = f"import conformal_core as cc\ntry: cc.Monitor().save({str(saved)!r})\nexcept ValueError as e: print(e)"
    with locked(saved):
        assert "Another process" in python(script)
    assert cc.load(saved).observations == 501


def test_another_kind_of_file_is_not_overwritten(tmp_path):
    (path := tmp_path / "data.csv").write_text("1\n2\n")
    with pytest.raises(cc.ConformalError, match="not a state file"):
        cc.Monitor().save(path)
    assert path.read_text() == "1\n2\n"


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda state, _: state.update(version=99), "format version 99"),
        (
            lambda state, _: state["settings"]["betting"].update(name="gone.bet"),
            'plugin "bet" from gone',
        ),
        (lambda state, _: state["state"].update(rows=-3), "damaged"),
    ],
)
def test_a_file_that_cannot_be_used_says_why(saved, edit, message):
    rewrite(saved, saved, edit)
    with pytest.raises(cc.ConformalError, match=message):
        cc.load(saved)


def test_a_truncated_file_and_a_pickle_are_refused(saved):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (saved.with_name("sprung"),)

    for content in saved.read_bytes()[:-40], pickle.dumps(Trap()), b"":
        saved.write_bytes(content)
        with pytest.raises(cc.ConformalError, match="damaged or no state file"):
            cc.load(saved)
    assert not saved.with_name("sprung").exists()


def test_a_model_is_passed_again(tmp_path, rng):
    tracks, labels = stand_in(rng, 100, length=3)
    classifier = cc.TrackClassifier.train(tracks, labels, "classifier")
    classifier.save(tmp_path / "state")
    with pytest.raises(cc.ConformalError, match=r"CalibratedClassifierCV.*models=\["):
        cc.load(tmp_path / "state")
    loaded = cc.load(tmp_path / "state", models=[classifier.likelihoods[0].model])
    np.testing.assert_array_equal(loaded.run(tracks).p_values, classifier.run(tracks).p_values)


def test_labels_that_cannot_be_stored_are_passed_again_in_any_order(tmp_path):
    kinds = enum.Enum("Kind", "bird drone")
    monitor = cc.Monitor(taxonomy="group")
    monitor.run([1, 2, 3], groups=[kinds.bird, kinds.drone, datetime.time(7)])
    monitor.save(tmp_path / "state")
    assert cc.load(tmp_path / "state", [kinds.drone, kinds.bird]).categories == monitor.categories


def places(node):
    for key, child in (
        node.items()
        if isinstance(node, dict)
        else enumerate(node)
        if isinstance(node, list)
        else ()
    ):
        yield node, key
        yield from places(child)


@given(
    data=st.data(),
    name=st.sampled_from(["monitor-1.state", "classifier-1.state", "classifier-2.state"]),
)
def test_any_edit_of_a_file_gives_a_clear_error_or_a_usable_object(tmp_path_factory, data, name):
    def edit(document, members):
        if data.draw(st.booleans()):
            holder, key = data.draw(st.sampled_from(list(places(document))))
            holder[key] = data.draw(
                st.sampled_from([None, -1, 0, 1, 3, 2**40, 1e300, "", "|O", [], {}, [[1]], True])
            )
        else:
            member = data.draw(st.sampled_from(sorted(set(members) - {"state.json"})))
            at = 8 * data.draw(st.integers(0, max(len(members[member]) // 8 - 1, 0)))
            word = data.draw(
                st.binary(min_size=8, max_size=8)
                | st.floats().map(lambda x: np.float64(x).tobytes())
            )
            members[member] = members[member][:at] + word + members[member][at + 8 :]

    rewrite(FIXTURES / name, path := tmp_path_factory.getbasetemp() / "edited", edit)
    with contextlib.suppress(cc.ConformalError), np.errstate(all="ignore"):
        loaded = cc.load(path)
        if isinstance(loaded, cc.Monitor):
            assert len(loaded.run(np.arange(80.0)).p_values) == 80
        else:
            loaded.observe("open", 1.0), loaded.feedback("pending", "bird")
            assert len(loaded.run(np.ones((60, 2)), ["bird", "drone"] * 30)) == 60


def test_input_past_a_limit_is_refused_at_once(tmp_path):
    with zipfile.ZipFile(tmp_path / "bomb", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("state.json", bytes(2**28 + 1))
    script = """
import resource, conformal_core as cc
from conformal_core.study import read_table
cc.resolve("power")
resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
for work in (
    lambda: cc.load("bomb"), lambda: cc.resolve("[" * 90_000), lambda: read_table("/dev/zero", ["x"]),
    lambda: cc.Monitor(betting="isotonic(1, 100000000, 1000)", likelihoods=["gaussian"] * 2),
):
    try: work()
    except cc.ConformalError as error: print(error)
print(next(line.split()[1] for line in open("/proc/self/status") if "VmHWM" in line))
"""
    *refusals, kilobytes = python(script, cwd=tmp_path, timeout=60).splitlines()
    assert ["limit" in line for line in refusals] == [True, False, True, True]
    assert int(kilobytes) < 250_000


def test_it_runs_where_nothing_can_be_cached(tmp_path):
    """Files in the way of every cache folder stop even root from writing there."""
    import shutil

    for package in ROOT / "conformal_core", ROOT / "plugins" / "conformal_plugins":
        shutil.copytree(
            package, tmp_path / package.name, ignore=shutil.ignore_patterns("__pycache__")
        )
    for module in list(tmp_path.rglob("__init__.py")):
        module.with_name("__pycache__").touch()
    (home := tmp_path / "home").touch()
    script = "import conformal_core as cc; print(cc.__file__, cc.martingale([0.1, 0.1], 'simple_jumper')[1] > 0)"
    printed = python(script, cwd=tmp_path, env={"HOME": str(home)})
    assert printed == f"{tmp_path}/conformal_core/__init__.py True\n"


@pytest.mark.parametrize(
    "groups",
    [
        pd.cut(np.arange(6.0), 3),
        pd.cut(pd.date_range("2024", periods=6), 2),
        pd.cut(pd.to_timedelta(np.arange(6), "h"), 2),
        pd.period_range("2024-01", periods=6, freq="M"),
        pd.period_range("2024-01-01", periods=6, freq="W"),
        pd.to_timedelta(np.arange(6) * 1_000_001),
        pl.Series([datetime.timedelta(hours=n) for n in range(6)]),
    ],
)
def test_bands_periods_and_durations_load_as_the_same_groups(tmp_path, groups):
    (monitor := cc.Monitor()).run(np.arange(6), groups=groups)
    monitor.save(tmp_path / "state")
    (loaded := cc.load(tmp_path / "state")).run(np.arange(6), groups=groups)
    assert loaded.categories == monitor.categories == list(dict.fromkeys(groups))


def test_a_save_reaches_the_disk_with_its_folder(saved, monkeypatch):
    synced = []
    monkeypatch.setattr(os, "fsync", lambda handle: synced.append(os.fstat(handle).st_ino))
    cc.load(saved).save(saved)
    assert synced == [saved.stat().st_ino, saved.parent.stat().st_ino]


MARTINGALE = "import conformal_core as cc; print(cc.martingale([0.1, 0.1], 'power')[1])"


def test_a_damaged_cache_of_compiled_code_is_compiled_again(tmp_path):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    expected = python(MARTINGALE, env=environment)
    for pattern, length in ("*.nbi", 0), ("*.nbc", 100):
        (path,) = tmp_path.rglob(pattern)
        path.write_bytes(path.read_bytes()[:length])
        assert python(MARTINGALE, env=environment) == expected


def test_kernels_compile_where_numba_lacks_its_undocumented_options(tmp_path):
    script = f"""
from conformal_core import compiled
compiled.UNDOCUMENTED = ("_nrt", "_gone")
def double(x):
    return 2 * x
print(compiled._Kernel(double, _gone=False)(4))
compiled._is_known = lambda option: option not in ("_nrt", "no_cfunc_wrapper")
import conformal_core as cc
print(cc.TrackClassifier({STAND_IN}, "track_mean").run([[-1.0]] * 30, [0] * 30).p_values[-1, 0])
"""
    assert python(script, env=os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}) == "8\n1.0\n"
