"""Compile hot loops with numba, which is imported only when the first one runs."""

import contextlib
import functools
import logging
import os
import pickle
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

F = TypeVar("F", bound=Callable[..., Any])
# These only make calls quicker and numba does not promise to keep them, so each is used if known.
UNDOCUMENTED = ("_nrt", "no_cfunc_wrapper")
POSITIVE = 2**40 - 1  # an index under this mask spares numba its check for a negative one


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


def intrinsic(signature: str, emit: Callable[..., Any]) -> Any:
    """A function of three arguments for kernels to call, whose LLVM instructions `emit` writes."""
    return _Intrinsic(emit, signature=signature)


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
        options = {name: value for name, value in self.options.items() if _is_known(name)}
        try:
            compiled = _numba().njit(self.function, cache=True, **options)
            _drop_damaged_files(compiled.stats.cache_path)
        except RuntimeError:  # numba found no folder that it may write its cache to
            compiled = _numba().njit(self.function, **options)
        scope[self.function.__name__] = compiled
        return compiled


class _Intrinsic(_Kernel):
    @functools.cached_property
    def compiled(self) -> Any:
        numba = _numba()
        types, result = numba.core.sigutils.normalize_signature(self.options["signature"])
        return numba.extending.intrinsic(lambda _, a, b, c: (result(*types), self.function))


def _is_known(option: str) -> bool:
    try:
        from numba.core.cpu import CPUTargetOptions
    except ImportError:
        return option not in UNDOCUMENTED
    return option not in UNDOCUMENTED or hasattr(CPUTargetOptions, option)


@functools.cache
def _drop_damaged_files(folder: str) -> None:
    """numba compiles again if a cache file is missing, but fails if one was cut short."""
    for path in Path(folder).glob("*.nb[ci]"):
        with contextlib.suppress(OSError):
            with path.open("rb") as file:
                file.seek(max(file.seek(0, os.SEEK_END) - 1, 0))
                is_whole = file.read() == pickle.STOP
            if not is_whole:
                path.unlink()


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
