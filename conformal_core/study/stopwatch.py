"""Time a run, without the time spent on compiling."""

import contextlib
import time
from typing import Self


class Stopwatch(contextlib.ExitStack):
    seconds = 0.0

    def __enter__(self) -> Self:
        from numba.core import event

        self.enter_context(event.install_timer("numba:compiler_lock", self._discount))
        started = time.perf_counter()
        self.callback(lambda: self._discount(started - time.perf_counter()))
        return self

    def _discount(self, seconds: float) -> None:
        self.seconds -= seconds
