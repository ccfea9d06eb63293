"""Memory, and how time grows with ten times the work."""

import resource
import tempfile
import tracemalloc
from pathlib import Path

import numpy as np
import polars as pl

import conformal_core as cc
from tests.benchmarks.timing import CONFORMAL, best, command, table
from tests.data import STAND_IN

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
        cases = (rows, 10**5), (rows, 10**6), (file_rows, 10**6), (alarms, 500), (open_tracks, 2000)
        growth = (
            [
                work.__name__.replace("_", " "),
                f"{size:,}",
                best(work(10 * size), 3) / best(work(size), 3),
            ]
            for work, size in cases
        )
        table("Ten times the work", ["Of", "From", "Time ratio"], growth)
