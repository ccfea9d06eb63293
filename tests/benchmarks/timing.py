"""Clocks and tables for the benchmarks."""

import os
import subprocess
import sys
import time
from pathlib import Path

CONFORMAL = str(Path(sys.executable).with_name("conformal"))


def best(work, budget=1.0, most=30):
    """The shortest of several timings, after a warm-up unless one run is slow."""
    timings, started = [], time.perf_counter()
    while len(timings) < most and (not timings or time.perf_counter() - started < budget):
        begun = time.perf_counter()
        work()
        timings.append(time.perf_counter() - begun)
    return min(timings)


def command(*words, **options):
    return lambda: subprocess.run(list(map(str, words)), check=True, capture_output=True, **options)


def time_and_memory(*words):
    """A command's seconds, and its peak in megabytes."""
    started = time.perf_counter()
    process = subprocess.Popen(list(map(str, words)), stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, words
    return time.perf_counter() - started, usage.ru_maxrss / 1000


def each(function, items):
    for item in items:
        function(item)


def table(title, header, rows):
    print(f"\n## {title}\n\n| {' | '.join(header)} |\n|{'---|' * len(header)}", flush=True)
    for row in rows:
        cells = (
            f"{cell:,.3g}"
            if isinstance(cell, float) and abs(cell) < 1000
            else f"{cell:,.0f}"
            if isinstance(cell, float)
            else str(cell)
            for cell in row
        )
        print(f"| {' | '.join(cells)} |", flush=True)
