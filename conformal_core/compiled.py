"""Compile hot loops with numba, which is imported only when the first one runs."""

import functools
import logging
from collections.abc import Callable
from typing import Any, TypeVar, cast

F = TypeVar("F", bound=Callable[..., Any])


def kernel(function: F) -> F:
    """Compile a module-level function on first use, and cache it on disk."""
    return cast(F, _Kernel(function))


def helper(function: F) -> F:
    """Like `kernel`, for a function that allocates no array.

    It skips reference counting, which would cost more than the work in an inner loop.
    """
    return cast(F, _Kernel(function, _nrt=False, forceinline=True))


def summing_helper(function: F) -> F:
    """Like `helper`, and free to reorder a sum so that it runs on vector instructions."""
    return cast(F, _Kernel(function, _nrt=False, fastmath={"reassoc", "contract", "nsz"}))


class _Kernel:
    def __init__(self, function: Any, **options: Any) -> None:
        self.function = function
        self.options = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True, **options}

    def __call__(self, *arguments: Any) -> Any:
        return self.compiled(*arguments)

    @functools.cached_property
    def compiled(self) -> Any:
        scope = self.function.__globals__
        for name in self.function.__code__.co_names:
            if isinstance(scope.get(name), _Kernel):
                scope[name] = scope[name].compiled
        try:
            compiled = _numba().njit(self.function, cache=True, **self.options)
        except RuntimeError:  # numba found no folder that it may write its cache to
            compiled = _numba().njit(self.function, **self.options)
        scope[self.function.__name__] = compiled
        return compiled


@functools.cache
def _numba() -> Any:
    import numba
    from numba.core import event

    class Notice(event.Listener):  # type: ignore[misc]
        def on_start(self, started: Any) -> None:
            if started.data["dispatcher"].py_func.__module__.startswith("conformal_"):
                _announce()

        def on_end(self, _: Any) -> None:
            pass

    event.register("numba:compile", Notice())
    return numba


@functools.cache
def _announce() -> None:
    logging.getLogger("conformal_core").warning("Compiling for this machine: a few seconds, once.")
