"""Share compiled work among the cores. No result depends on how many there are."""

import contextlib
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")
FEWEST_ROWS = 2500  # in one call of a kernel. With fewer, threads only wait on the interpreter
NAME = "conformal_core"


@contextlib.contextmanager
def results(
    function: Callable[[T], R], items: Sequence[T], rows: float, in_turn: bool = False
) -> Iterator[Iterator[R]]:
    """`map`, on other threads if each item has enough `rows`. NUMBA_NUM_THREADS limits them.

    With `in_turn`, one thread takes the items in order while the caller uses the results.
    """
    if len(items) < 2 or rows < FEWEST_ROWS or (cores := _cores()) < 2:
        yield map(function, items)
        return
    from concurrent.futures import ThreadPoolExecutor

    pool = ThreadPoolExecutor(1 if in_turn else min(cores, len(items)), NAME)
    try:
        yield pool.map(function, items)
    finally:
        pool.shutdown(cancel_futures=True)


def _cores() -> int:
    from numba import config

    is_worker = threading.current_thread().name.startswith(NAME)
    return 1 if is_worker else int(config.NUMBA_NUM_THREADS)
