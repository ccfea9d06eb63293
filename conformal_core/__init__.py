"""Track classification and stream monitoring with distribution-free error guarantees."""

import importlib.util
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from conformal_core.api import *  # noqa: F403


def __getattr__(name: str) -> Any:
    # The names load on first use, so that `conformal --help` does not wait for numpy.
    if name.isidentifier() and importlib.util.find_spec(f"{__name__}.{name}"):
        return importlib.import_module(f"{__name__}.{name}")
    api = importlib.import_module("conformal_core.api")
    globals().update({public: getattr(api, public) for public in api.__all__}, __all__=api.__all__)
    if name in globals():
        return globals()[name]
    raise AttributeError(f"module 'conformal_core' has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(__getattr__("__all__"))
