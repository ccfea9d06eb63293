"""Memory, and how time grows with ten times the work."""

import resource
import tempfile
import time
import tracemalloc
from pathlib import Path

import numpy as np
import polars as pl

import conformal_core as cc
from tests.benchmarks.timing import CONFORMAL, best, command, table
from tests.data import STAND_IN, offset_laws, offset_tracks

RNG = np.random.default_rng()


def forever():
    monitor = cc.Monitor()
    for _ in range(1000):
        monitor.run(RNG.normal(size=10**5))
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000


def bytes_each(size, chunk):
    values, monitor = RNG.normal(size=size), cc.Monitor(level=1e-9)
    tracemalloc.start()
    for start in range(0, size, chunk):
        monitor.run(values[start : start + chunk])
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    return held / size


def rows(size):
    values = RNG.normal(size=size)
    return lambda: cc.Monitor().run(values)


def alarms(size):
    values = RNG.normal(np.arange(200 * size) // 200 % 2 * 4)
    return lambda: cc.Monitor().run(values)


def open_tracks(size):
    def work():
        classifier = cc.TrackClassifier(STAND_IN)
        for number in [*range(size)] * 2:
            classifier.observe(number, 0.1)
        for number in range(size):
            classifier.feedback(number, number % 2)

    return work


def columns(size):
    values = RNG.normal(size=(3000, size))
    return lambda: cc.Monitor().run(values)


def streams(size):
    values, keys = RNG.normal(size=300 * size), np.tile(np.arange(size), 300)
    return lambda: cc.Monitor().run(values, by=keys)


def classes(size):
    tracks, labels = offset_tracks(RNG, 10_000, size)
    return lambda: cc.TrackClassifier(offset_laws(size)).run(tracks, labels)


def cores_used(work):
    started = time.process_time(), time.perf_counter()
    work()
    return (time.process_time() - started[0]) / (time.perf_counter() - started[1])


def file_rows(size):
    path = Path(scratch, f"{size}.csv")
    pl.DataFrame({"value": RNG.normal(size=size).round(5)}).write_csv(path)
    return command(CONFORMAL, "monitor", path)


if __name__ == "__main__":
    memory = [["Peak for 10⁸ observations, MB", forever()]]
    memory += [
        [f"Bytes an observation, {n:,} in chunks of 1,000", bytes_each(n, 1000)]
        for n in (10**5, 999_000)
    ]
    table("Memory", ["Measure", "Value"], memory)
    with tempfile.TemporaryDirectory() as scratch:
        cases = [(rows, 10**5), (rows, 10**6), (file_rows, 10**6), (alarms, 500)]
        cases += [(columns, 100), (streams, 1000), (classes, 20), (open_tracks, 2000)]
        growth = (
            [
                work.__name__.replace("_", " "),
                f"{size:,}",
                best(work(10 * size), 3) / best(work(size), 2),
            ]
            for work, size in cases
        )
        table("Ten times the work", ["Of", "From", "Time ratio"], growth)
    wide, keys = RNG.normal(size=(10**4, 1000)), np.tile(np.arange(1000), 10**4)
    uses = {
        "columns": lambda: cc.Monitor().run(wide),
        "streams": lambda: cc.Monitor().run(wide.ravel(), by=keys),
    }
    table(
        "1,000 series of 10⁴ rows",
        ["As", "Cores in use"],
        ([n, cores_used(f)] for n, f in uses.items()),
    )
