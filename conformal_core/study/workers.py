"""Run batches in this process, on its cores, or on a dask cluster."""

import warnings
from collections.abc import Iterator
from concurrent.futures import BrokenExecutor

from conformal_core.study.runs import Job, Row, run_batch
from conformal_core.types import ConformalError

Task = tuple[Job, list[int]]  # the arguments of `run_batch`
Finished = Iterator[tuple[int, list[Row]]]  # each task's number and rows, in any order


def on_cores(tasks: list[Task], jobs: int) -> Finished:
    import joblib

    def attempt(numbers: list[int]) -> Finished:
        pool = joblib.Parallel(jobs, return_as="generator_unordered", batch_size=1, max_nbytes=None)
        yield from pool(joblib.delayed(_numbered)(number, tasks[number]) for number in numbers)

    waiting = dict.fromkeys(range(len(tasks)))
    try:
        for number, rows in attempt(list(waiting)):
            del waiting[number]
            yield number, rows
    except BrokenExecutor:  # a worker died, and took the pool with it: find which task did that
        for number in waiting:
            try:
                yield from attempt([number])
            except BrokenExecutor:
                yield number, _failed(tasks[number], "its process crashed")


def on_cluster(tasks: list[Task], address: str) -> Finished:
    try:
        import distributed
    except ImportError as error:
        raise ConformalError('A scheduler needs dask: pip install "dask[distributed]".') from error
    try:
        client = distributed.Client(address, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise ConformalError(f"Cannot reach a dask scheduler at {address}: {error}") from error
    with client:
        if not client.nthreads():
            warnings.warn(f"The scheduler at {address} has no workers. Waiting.", stacklevel=2)
        # dask looks inside lists and dicts for its own keys, so each task goes in a box.
        futures = {client.submit(_Boxed(task), pure=False): n for n, task in enumerate(tasks)}
        for future in distributed.as_completed(futures, loop=client.loop):
            number = futures[future]
            try:
                yield number, future.result()
            except Exception as error:
                yield number, _failed(tasks[number], repr(error))


class _Boxed:
    def __init__(self, task: Task) -> None:
        self.task = task

    def __call__(self) -> list[Row]:
        return run_batch(*self.task)


def _numbered(number: int, task: Task) -> tuple[int, list[Row]]:
    return number, run_batch(*task)


def _failed(task: Task, cause: str) -> list[Row]:
    return [{"failure": cause} for _ in task[1]]
