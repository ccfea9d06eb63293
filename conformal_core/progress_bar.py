"""A progress bar that shows only to a person."""

import multiprocessing
from collections.abc import Iterable
from typing import TypeVar

T = TypeVar("T")


def progress(items: Iterable[T], total: int, description: str) -> Iterable[T]:
    """Yield the items, with a bar on a terminal or in a notebook."""
    from rich.console import Console
    from rich.progress import track

    console = Console(stderr=True)
    is_worker = multiprocessing.parent_process() is not None
    if total < 4 or is_worker or not (console.is_terminal or console.is_jupyter):
        return items
    return track(items, description, total, console=console, transient=True)
