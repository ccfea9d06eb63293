"""Time every plugin and command beside its fastest peer. Name sections to run only those."""

import functools
import os
import shutil
import sys
import tempfile
from pathlib import Path

import crepes
import numpy as np
import polars as pl
from crepes.martingales import SimpleJumper, semi_online_p_values
from online_cp import martingale as online
from river.drift import ADWIN

import conformal_core as cc
from conformal_core.plugin.registry import registry
from tests.benchmarks import peers
from tests.benchmarks.timing import CONFORMAL, best, command, each, table
from tests.data import STAND_IN, stand_in

RNG = np.random.default_rng()  # fresh data in every run
SIZES = (10**2, 10**4, 10**6)
LAWS = ("gaussian", "gaussian(mean=0.5)")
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


def against(work, peer, ours, theirs, target):
    """A row whose last figure is how far short of its target it is; below 1 meets it."""
    return [work, peer, ours * 1e6, theirs * 1e6, theirs / ours, target, target * ours / theirs]


def crepes_online(tracks, labels):
    alphas = np.column_stack([tracks[:, 0], -tracks[:, 0]])
    predictor = crepes.ConformalClassifier()
    return lambda: predictor.predict_p_online(alphas, [0, 1], labels, warm_start=False)


def library_targets():
    x = RNG.normal(size=10**6)
    short, longer, values = x[: 10**4], x[: 10**5], x[: 10**5].tolist()
    ours = warm(lambda: cc.Monitor(betting="simple_jumper").run(short))
    theirs = best(lambda: SimpleJumper().apply(semi_online_p_values(short)))
    yield against("p-values and Simple Jumper, 10⁴", "crepes", ours / 1e4, theirs / 1e4, 200)
    for spec, peer in list(peers.BETS.items())[1:]:
        p = RNG.random(2000 if "kernel" in spec or "drifter" in spec else 10**4)
        ours, theirs = warm(lambda s=spec, p=p: cc.martingale(p, s)), best(lambda f=peer, p=p: f(p))
        name = "crepes" if peer.func is peers.crepes_path else "online-cp"
        yield against(f"`{spec.partition('(')[0]}`", name, ours / len(p), theirs / len(p), 50)
    ours, theirs = (
        warm(lambda: cc.Monitor().run(longer)),
        best(lambda: each(ADWIN().update, values)),
    )
    yield against("Default monitor, 10⁵", "river's ADWIN", ours / 1e5, theirs / 1e5, 1)
    ours, theirs = warm(lambda: cc.Monitor().run(x)), best(lambda: np.argsort(x))
    yield against("Default monitor, 10⁶", "`np.argsort`", ours / 1e6, theirs / 1e6, 0.1)
    p = RNG.random(2000)
    theirs = best(lambda: each(online.SimpleJumper().update, p)) / len(p)
    for history, name in (100, "10²"), (900_000, "10⁶"):
        (monitor := cc.Monitor(level=1e-9)).run(x[:history])
        ours = (
            best(lambda m=monitor: each(m.update, RNG.normal(size=2000).tolist()), most=10) / 2000
        )
        yield against(f"`Monitor.update` after {name}", "online-cp's jumper", ours, theirs, 20)
    tracks, labels = stand_in(RNG, 5000)
    theirs = best(crepes_online(tracks, labels)) / 5000
    for measure, target in ("s_tau", 20), ("adaptive", 1):
        ours = warm(lambda m=measure: cc.TrackClassifier(STAND_IN, m).run(tracks, labels)) / 5000
        yield against(f"`{measure}`, 5,000 tracks", "crepes, on ready scores", ours, theirs, target)
    spec = f"isotonic(5000, 10000, 5000, seed={RNG.integers(10**9)})"
    ours = best(lambda: cc.Monitor("likelihood_ratio", spec, likelihoods=LAWS), most=1)
    theirs = best(lambda: semi_online_p_values(short))
    yield against(
        "Fitting `isotonic`, R = 5,000", "crepes' p-values", ours / 5e7, theirs / 1e4, 200
    )


def write_stream(path, rows):
    pl.DataFrame({"index": np.arange(rows), "value": RNG.normal(size=rows).round(5)}).write_csv(
        path
    )
    return path


def command_targets(folder):
    numpy = best(command(sys.executable, "-c", "import numpy"))
    yield against(
        "`conformal --help`", "`import numpy`", best(command(CONFORMAL, "--help")), numpy, 0.4
    )
    ours = warm(
        command(CONFORMAL, "monitor", write_stream(folder / "a.csv", 100), "--column", "value"),
        budget=3,
    )
    yield against("`conformal monitor`, 100 rows", "`import numpy`", ours, numpy, 1 / 12)
    big = write_stream(folder / "a.csv", 10**7)
    script = f"import polars, conformal_core as cc; cc.Monitor().run(polars.read_csv({str(big)!r})['value'])"
    ours = best(command(CONFORMAL, "monitor", big, "--column", "value"), budget=5)
    theirs = best(command(sys.executable, "-c", script), budget=5)
    yield against(
        "`conformal monitor`, 10⁷ rows", "polars and `run`", ours / 1e7, theirs / 1e7, 1 / 1.5
    )
    (study := folder / "study.toml").write_text(STUDY.format(seeds=2400, length=10**5))
    two, one = (
        best(
            command(CONFORMAL, "compare", study, "--jobs", jobs, "--cache", folder / str(jobs)),
            most=1,
        )
        for jobs in (2, 1)
    )
    yield against("`compare` on two cores, 2,400 runs", "One core", two / 2400, one / 2400, 1.8)


def targets(folder):
    rows = sorted([*library_targets(), *command_targets(folder)], key=lambda row: -row[-1])
    header = ["Work", "Against", "Ours, µs", "Theirs, µs", "Speed ratio", "Target", "Met"]
    table(
        "Targets, worst gap first",
        header,
        [[*row[:-1], "yes" if row[-1] <= 1 else "no"] for row in rows],
    )


def stream_row(name, make, draw, labelled=False):
    """Microseconds a value at each size, and for one update."""
    row = [name]
    for size in SIZES:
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
            if entry.kind in ("likelihood", "taxonomy", "forecaster") or set(accepts) == {"tracks"}:
                continue
            if "values" not in accepts:
                draw = lambda n: RNG.random((n, 3))  # noqa: E731
                options |= {"train": reference} if entry.name != "class_probability" else {}
            if "likelihoods" in getattr(entry.plugin, "reads", ["likelihoods"]):
                options |= {"likelihoods": LAWS}
            make = functools.partial(cc.Monitor, **options)
            yield stream_row(entry.name, make, draw, labelled=entry.name == "residual")

    table("Streams, µs a value", ["Plugin", *SIZE_NAMES, "`update`"], rows())


def track_row(name, options, features=1):
    """Microseconds a track, for ragged tracks with that many measurements in all."""
    row, make = [name], lambda: cc.TrackClassifier(**{"likelihoods": STAND_IN} | options)
    for size in SIZES:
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
            elif entry.name == "prefixes":
                continue  # it fits models to every track so far, which takes minutes at this size
            elif entry.kind == "taxonomy" or "tracks" in getattr(plugin, "accepts", ()):
                yield track_row(entry.name, {"measure": "s_tau", entry.kind: plugin})
        sizes = [best(crepes_online(*stand_in(RNG, size // 10))) / size * 1e7 for size in SIZES[:2]]
        yield ["crepes, on ready scores", *sizes, "", ""]

    table("Tracks, µs a track", ["Plugin", *SIZE_NAMES, "`predict` and `feedback`"], rows())


def commands(folder):
    def classify(size):
        values, labels = stand_in(RNG, size // 10, length=10)
        columns = {
            "track": np.arange(size) // 10,
            "label": labels.repeat(10),
            "llr": 4.8 * values.ravel(),
        }
        pl.DataFrame(columns).write_csv(folder / "tracks.csv")
        return command(CONFORMAL, "classify", folder / "tracks.csv", "--llr", "llr")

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
        for section in targets, streams, tracks, commands:
            if section.__name__ in sys.argv[1:] or len(sys.argv) == 1:
                section(Path(scratch))
