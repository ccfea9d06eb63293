"""Checks that every plugin should pass. In a test file: `test_mine = checks.as_test("mine")`."""

from collections.abc import Callable, Sequence
from typing import Any

from conformal_core.checks import betting, forecasters, likelihoods, measures, studies, taxonomies
from conformal_core.checks.common import Failure
from conformal_core.interfaces import KINDS, Component, FullMeasure
from conformal_core.plugin.registry import registry
from conformal_core.plugin.specs import Spec, resolve
from conformal_core.types import ConformalError, name_of

__all__ = ["Failure", "as_test", "check"]
CHECKS: dict[str, Sequence[Callable[[Any], None]]] = {
    "likelihood": likelihoods.CHECKS,
    "measure": measures.CHECKS,
    "taxonomy": taxonomies.CHECKS,
    "betting": betting.CHECKS,
    "forecaster": forecasters.CHECKS,
    **studies.CHECKS,
}


def check(plugin: Spec | type) -> dict[str, str | None]:
    """Run every check on a name, spec, class or instance. Each gives its fault, or None."""
    instance = _instance(plugin)
    faults: dict[str, str | None] = {}
    for one in _checks(type(instance)):
        try:
            one(instance)
            faults[one.__name__] = None
        except Exception as error:
            faults[one.__name__] = (
                str(error) if isinstance(error, Failure) else f"It raised {error!r}"
            )
    return faults


def as_test(*plugins: Spec | type) -> Any:
    """A pytest function with one case for each check of each plugin."""
    try:
        import pytest
    except ImportError as error:
        raise ConformalError("as_test needs pytest: pip install pytest.") from error

    cases = [
        pytest.param(instance, one, id=f"{name_of(type(instance))}-{one.__name__}")
        for instance in map(_instance, plugins)
        for one in _checks(type(instance))
    ]

    @pytest.mark.parametrize(("plugin", "one"), cases)
    def test(plugin: Component, one: Callable[[Any], None]) -> None:
        one(plugin)

    return test


def _instance(plugin: Any) -> Component:
    if isinstance(plugin, str) and "(" not in plugin:
        plugin = registry().find(plugin.strip()).plugin
    if isinstance(plugin, type) and issubclass(plugin, Component):
        try:
            return plugin.example()
        except TypeError as error:
            cure = "Give it a classmethod `example`, or check a spec with parameters."
            raise ConformalError(f"{name_of(plugin)} has no defaults. {cure}") from error
    found: Component = resolve(plugin)
    return found


def _checks(plugin: type) -> Sequence[Callable[[Any], None]]:
    if issubclass(plugin, FullMeasure):
        return measures.FULL_CHECKS
    return next(CHECKS[kind] for kind, base in KINDS.items() if issubclass(plugin, base))
