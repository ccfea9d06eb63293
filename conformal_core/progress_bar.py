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


def pieces(count: int, size: int, description: str, is_shown: bool) -> Iterable[slice]:
    """Slices that cover `count` items: one, or else ones of `size` under a bar."""
    if not is_shown:
        return [slice(0, count)] if count else []
    slices = [slice(start, min(start + size, count)) for start in range(0, count, size)]
    return progress(slices, len(slices), description)
