"""Time every plugin and command beside its fastest peer. Name sections to run only those."""

import functools
import itertools
import os
import shutil
import sys
import tempfile
from pathlib import Path

import crepes
import numpy as np
import pandas as pd
import polars as pl
import ruptures
from crepes.martingales import SimpleJumper, semi_online_p_values
from online_cp import ConformalNearestNeighboursClassifier
from online_cp import martingale as online
from river.drift import ADWIN
from sklearn.datasets import load_digits

import conformal_core as cc
from conformal_core.interfaces import learns
from conformal_core.plugin.registry import registry
from conformal_core.study import read_table
from tests.benchmarks import peers
from tests.benchmarks.timing import CONFORMAL, best, command, each, table, time_and_memory
from tests.data import REAL, STAND_IN, stand_in

RNG = np.random.default_rng()  # fresh data in every run
SIZES = (10**2, 10**4, 10**6)
COSTLY = ("nearest_neighbour_ratio", "prefixes")  # minutes at the largest size
LABELLED = ("nearest_neighbour_ratio", "residual")
LAWS = ("gaussian", "gaussian(mean=0.5)")
RATIOS = ["Work", "Against", "Ours, µs", "Theirs, µs", "Speed ratio"]
SIZE_NAMES = ["10²", "10⁴", "10⁶"]
STUDY = """seeds = {seeds}
[[scenarios]]
before = "gaussian"
length = {length}
[[methods]]
betting = "universal"
"""


def warm(work, **options):
    work()
    return best(work, **options)


def against(work, peer, ours, theirs, count=1):
    """Both are timed in turn, twice, so that a busy spell does not fall on one alone."""
    ours, theirs = np.min([(warm(ours, budget=0.5), best(theirs, 0.5)) for _ in range(2)], axis=0)
    return [work, peer, ours / count * 1e6, theirs / count * 1e6, theirs / ours]


def adwin(*series):
    listed = [values.tolist() for values in series]
    return lambda: [each(ADWIN().update, values) for values in listed]


def patterned(size):
    noise = RNG.normal(size=size)
    cycle = 5 * np.sin(2 * np.pi * np.arange(size) / 288)
    return {"periodic": noise + cycle, "random walk": noise.cumsum(), "sorted": np.sort(noise)}


def crepes_online(tracks, labels):
    alphas = np.column_stack([tracks[:, 0], -tracks[:, 0]])
    predictor = crepes.ConformalClassifier()
    return lambda: predictor.predict_p_online(alphas, [0, 1], labels, warm_start=False)


def stream_ratios():
    x = RNG.normal(size=10**5)
    cases = {"independent noise": [x]} | {name: [one] for name, one in patterned(10**5).items()}
    if files := sorted(REAL.glob("nab/*.csv")):
        cases["NAB's series"] = [read_table(path)[0].to_numpy().ravel() for path in files]
    for name, series in cases.items():
        ours = lambda series=series: [cc.Monitor().run(values) for values in series]  # noqa: E731
        count = sum(map(len, series))
        yield against(f"Default monitor, {name}", "river's ADWIN", ours, adwin(*series), count)
    for name, contained in {
        "list": x.tolist(),
        "pandas": pd.Series(x),
        "polars": pl.Series(x),
    }.items():
        ours = functools.partial(lambda values: cc.Monitor().run(values), contained)
        yield against(f"Default monitor, noise as {name}", "river's ADWIN", ours, adwin(x), len(x))
    p_values = RNG.random(2000)
    jumper = lambda: each(online.SimpleJumper().update, p_values)  # noqa: E731
    for name, values in (
        ("noise", RNG.normal(size=10**6)),
        ("periodic", patterned(10**6)["periodic"]),
    ):
        (monitor := cc.Monitor(level=1e-6)).run(values[: 10**4])
        rest = iter(values[10**4 :].tolist())
        ours = lambda m=monitor, rest=rest: each(m.update, itertools.islice(rest, 2000))  # noqa: E731
        yield against(f"`Monitor.update`, {name}", "online-cp's jumper", ours, jumper, 2000)
    short = x[: 10**4]
    yield against(
        "p-values and Simple Jumper, 10⁴",
        "crepes",
        lambda: cc.Monitor(betting="simple_jumper").run(short),
        lambda: SimpleJumper().apply(semi_online_p_values(short)),
        len(short),
    )


def slow_peers():
    """Each of these peers takes many seconds, so is timed once."""
    rows, labels = load_digits(return_X_y=True)

    def neighbours():
        peer = ConformalNearestNeighboursClassifier()
        for row, label in zip(rows, labels, strict=True):
            peer.learn_one(row, label, peer.compute_p_value(row, label, return_update=True)[1])

    ours = warm(lambda: cc.Monitor("nearest_neighbour_ratio", restart=False).run(rows, labels))
    timings = np.array([ours, best(neighbours, most=1)])
    yield [
        "Full conformal 1-NN, on digits",
        "online-cp",
        *timings / len(rows) * 1e6,
        timings[1] / ours,
    ]
    steps = RNG.normal(RNG.normal(0, 2, 20).repeat(500))
    ours, pelt = warm(lambda: cc.changepoints(steps)), ruptures.Pelt(jump=1)
    timings = np.array([ours, best(lambda: pelt.fit_predict(steps, pen=3 * np.log(10**4)), most=1)])
    yield ["`changepoints`, 10⁴", "ruptures' `Pelt`", *timings * 100, timings[1] / ours]


def track_ratios():
    tracks, labels = stand_in(RNG, 5000)
    theirs, peer = crepes_online(tracks, labels), "crepes, on ready scores"
    for name, measure, given in [
        ("a 2-D array", "s_tau", tracks),
        ("a list of arrays", "s_tau", list(tracks)),
        ("a list of lists", "s_tau", tracks.tolist()),
        ("a 2-D array", "adaptive", tracks),
    ]:
        ours = lambda m=measure, t=given: cc.TrackClassifier(STAND_IN, m).run(t, labels)  # noqa: E731
        yield against(f"`{measure}`, 5,000 tracks as {name}", peer, ours, theirs, 5000)
    (classifier := cc.TrackClassifier(STAND_IN)).run(*stand_in(RNG, 8000))
    alphas = np.column_stack([tracks[:, 0], -tracks[:, 0]])
    calibrated = crepes.ConformalClassifier().fit(alphas[:, 0])

    def singly():
        for track, label in zip(*stand_in(RNG, 200), strict=True):
            classifier.predict("one", track)
            classifier.feedback("one", label)

    def one_by_one():
        for row in range(200):
            calibrated.predict_p_online(alphas[row : row + 1], [0, 1], labels[row : row + 1])

    yield against("`predict` and `feedback`", "crepes, for one track", singly, one_by_one, 200)
    undecided = cc.TrackClassifier(STAND_IN, "adaptive(horizon=1000000)")
    undecided.observe("long", np.zeros(10**5))

    def observing(name):
        return lambda: [undecided.observe(name or object(), 0.0) for _ in range(100)]

    yield against(
        "`observe`, after 10⁵ measurements",
        "Itself, early",
        observing("long"),
        observing("new"),
        100,
    )


def bets(_):
    def rows():
        for spec, peer in peers.BETS.items():
            p = RNG.random(2000 if "kernel" in spec or "drifter" in spec else 10**4)
            name = "crepes" if peer.func is peers.crepes_path else "online-cp"
            ours, theirs = functools.partial(cc.martingale, p, spec), functools.partial(peer, p)
            yield against(f"`{spec.partition('(')[0]}`", name, ours, theirs, len(p))

    table("Bets on ready p-values", RATIOS, rows())


def ratios(_):
    table(
        "Beside the peers", RATIOS, itertools.chain(stream_ratios(), track_ratios(), slow_peers())
    )


def write_stream(path, rows):
    pl.DataFrame({"index": np.arange(rows), "value": RNG.normal(size=rows).round(5)}).write_csv(
        path
    )
    return path


def write_tracks(path, rows):
    values, labels = stand_in(RNG, rows // 10, length=10)
    columns = {"track": np.arange(rows) // 10, "label": labels.repeat(10)}
    pl.DataFrame(columns | {"llr": (4.8 * values.ravel()).round(5)}).write_csv(path)
    return path


def large_files(folder):
    """Each command on 10⁷ rows, beside a script that reads the file and makes the array call."""
    stream, tracks = write_stream(folder / "a.csv", 10**7), write_tracks(folder / "b.csv", 10**7)
    laws = {0: "log_odds(weight=0)", 1: "log_odds"}
    cases = {
        ("monitor", stream, "--column", "value"): "cc.Monitor().run(table['value'])",
        ("classify", tracks, "--llr", "llr"): f"cc.TrackClassifier({laws}).run(table)",
    }

    def rows():
        for words, call in cases.items():
            script = f"import polars, conformal_core as cc; table = polars.read_csv({str(words[1])!r}); {call}"
            both = (CONFORMAL, *words), (sys.executable, "-c", script)
            ours, theirs = (min(time_and_memory(*one) for _ in range(2)) for one in both)
            yield [f"`{words[0]}`", *ours, *theirs]

    table("10⁷ rows", ["Command", "Seconds", "Peak, MB", "Script: seconds", "Peak, MB"], rows())


def stream_row(name, make, draw, labelled=False):
    """Microseconds a value at each size, and for one update."""
    row = [name]
    for size in SIZES:
        if size > 10**4 and name in COSTLY:
            row.append("")
            continue
        values, tags = draw(size), RNG.integers(2, size=size) if labelled else None
        row.append(warm(lambda v=values, t=tags: make().run(v, t), budget=0.2) / size * 1e6)
    monitor, values = make(), draw(300).tolist()
    label = 1 if labelled else None
    return [
        *row,
        warm(lambda: [monitor.update(value, label) for value in values], most=3) / 300 * 1e6,
    ]


def streams(_):
    shapes = {
        "continuous": lambda n: RNG.normal(size=n),
        "tied": lambda n: RNG.integers(3, size=n).astype(float),
        "sorted": lambda n: np.sort(RNG.normal(size=n)),
        "a change every 500": lambda n: RNG.normal(np.arange(n) // 500 % 2 * 3),
    }
    normal, reference = shapes["continuous"], RNG.normal(size=(500, 3))

    def rows():
        for name, draw in shapes.items():
            yield stream_row(f"default, {name}", cc.Monitor, draw)
            values = draw(10**5).tolist()
            yield [
                f"river's ADWIN, {name}",
                "",
                "",
                "",
                best(lambda v=values: each(ADWIN().update, v)) * 10,
            ]
        for entry in registry().entries.values():
            options, draw = {entry.kind: entry.plugin.example()}, normal
            accepts = getattr(entry.plugin, "accepts", ["values"])
            if entry.kind not in ("measure", "betting") or set(accepts) == {"tracks"}:
                continue
            if "values" not in accepts:
                draw = lambda n: RNG.random((n, 3))  # noqa: E731
                options |= {"train": reference} if learns(options["measure"]) else {}
            if "likelihoods" in getattr(entry.plugin, "reads", ["likelihoods"]):
                options |= {"likelihoods": LAWS}
            make = functools.partial(cc.Monitor, **options)
            yield stream_row(entry.name, make, draw, labelled=entry.name in LABELLED)

    table("Streams, µs a value", ["Plugin", *SIZE_NAMES, "`update`"], rows())


def track_row(name, options, features=1):
    """Microseconds a track, for ragged tracks with that many measurements in all."""
    row, make = [name], lambda: cc.TrackClassifier(**{"likelihoods": STAND_IN} | options)
    for size in SIZES:
        if size > 10**4 and name in COSTLY:
            row.append("")
            continue
        lengths = RNG.integers(1, 20, size // 10)
        labels = RNG.integers(2, size=len(lengths))
        values = RNG.normal(labels.repeat(lengths)[:, None], size=(lengths.sum(), features))
        values = 1 / (1 + np.exp(-values)) if name == "probability" else values
        tracks = np.split(values.squeeze(), lengths.cumsum()[:-1])
        groups = labels * 0 if name == "group" else None
        work = lambda t=tracks, y=labels, g=groups: make().run(t, y, groups=g)  # noqa: E731
        row.append(warm(work, budget=0.2) / len(tracks) * 1e6)

    def singly():
        classifier = make()
        for number in range(300):
            classifier.predict(
                number,
                tracks[number][:, None] if features == 1 else tracks[number],
                group=0 if name == "group" else None,
            )
            classifier.feedback(number, labels[number])

    return [*row, best(singly, most=2) / 300 * 1e6]


def tracks(_):
    def rows():
        for entry in registry().entries.values():
            plugin = entry.plugin.example()
            if entry.kind == "likelihood":
                options = {"likelihoods": {0: plugin, 1: plugin}, "measure": "track_mean"}
                yield track_row(entry.name, options, plugin.features or 1)
            elif entry.kind == "taxonomy" or "tracks" in getattr(plugin, "accepts", ()):
                yield track_row(entry.name, {"measure": "s_tau", entry.kind: plugin})
        sizes = [best(crepes_online(*stand_in(RNG, size // 10))) / size * 1e7 for size in SIZES[:2]]
        yield ["crepes, on ready scores", *sizes, "", ""]

    table("Tracks, µs a track", ["Plugin", *SIZE_NAMES, "`predict` and `feedback`"], rows())


def commands(folder):
    def classify(size):
        return command(CONFORMAL, "classify", write_tracks(folder / "b.csv", size), "--llr", "llr")

    def monitor(size):
        return command(
            CONFORMAL, "monitor", write_stream(folder / "a.csv", size), "--column", "value"
        )

    def compare(size):
        (folder / "study.toml").write_text(STUDY.format(seeds=4, length=size))
        shutil.rmtree(folder / "study.runs", ignore_errors=True)
        return command(CONFORMAL, "compare", folder / "study.toml")

    def first_run(make):
        work = make(100)
        os.environ["NUMBA_CACHE_DIR"] = tempfile.mkdtemp(dir=folder)
        try:
            return best(work, most=1)
        finally:
            del os.environ["NUMBA_CACHE_DIR"]

    rows = (
        [make.__name__, *(best(make(size), most=1) for size in SIZES), first_run(make)]
        for make in (monitor, classify, compare)
    )
    table("Commands, seconds", ["Command", *SIZE_NAMES, "First run, compiling"], rows)
    others = [
        "demo",
        "plugins list",
        "plugins show s_tau",
        "plugins check universal",
        "plugins new fresh",
    ]
    others += ["reproduce tracks --quick", "reproduce changepoint --quick"]
    rows = (
        [words, best(command(CONFORMAL, *words.split(), cwd=folder), most=1)] for words in others
    )
    table("Other commands, seconds", ["Command", "Time"], rows)


if __name__ == "__main__":
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # time commands as installed ones start
    with tempfile.TemporaryDirectory() as scratch:
        for section in ratios, large_files, bets, streams, tracks, commands:
            if section.__name__ in sys.argv[1:] or len(sys.argv) == 1:
                section(Path(scratch))
