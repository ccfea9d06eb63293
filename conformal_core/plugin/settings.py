"""Declare a job's settings once, for its constructor, its saved state, its command and studies."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, Concatenate, NamedTuple, ParamSpec, TypeVar

import attrs

from conformal_core.plugin import specs
from conformal_core.types import ConformalError, unknown

P = ParamSpec("P")
S = TypeVar("S", bound="Settings")
T = TypeVar("T")


class Declaration(NamedTuple):
    meaning: str
    option: type | None  # the type of its command-line option; None if a command spells it itself
    is_fixed: bool  # whether a resumed run must keep it
    is_saved: bool


class Settings:
    """The base of a frozen attrs class whose fields are made by `setting`."""

    __slots__ = ()
    measure: Any
    taxonomy: Any

    @classmethod
    @functools.cache
    def declarations(cls) -> dict[str, Declaration]:
        fields = attrs.fields(cls)  # type: ignore[arg-type]
        return {field.name: field.metadata[Declaration] for field in fields}

    def arguments(self) -> dict[str, Any]:
        """What builds these settings again, with every spec resolved."""
        declared = self.declarations().items()
        return {name: getattr(self, name) for name, one in declared if one.is_saved}

    def reads(self, what: str) -> bool:
        """Whether any plugin may use the "likelihoods", the "labels" or the "groups"."""
        return what in self.measure.reads or bool(self.taxonomy and what in self.taxonomy.reads)

    def check_reads(self, labels: Any = None, groups: Any = None) -> None:
        for what, given in ("labels", labels), ("groups", groups):
            if given is not None and not self.reads(what):
                cure = f"Give them from the first batch on, with a taxonomy that uses {what}."
                raise no_effect(what, cure)


def setting(
    field: Any,
    meaning: str,
    option: type | None = None,
    *,
    positional: bool = False,
    fixed: bool = True,
    saved: bool = True,
) -> Any:
    """One setting. `field` is its default and check, such as `number(0.01, above=0)`."""
    field.kw_only = not positional
    field.metadata[Declaration] = Declaration(meaning, option, fixed, saved)
    return field


def plugin(default: str | None, kind: str) -> Any:
    """A field that holds a plugin of this kind. A default of None is settled by the job."""

    def convert(spec: Any) -> Any:
        return None if spec is None and default is None else specs.resolve(spec, kind)

    return attrs.field(default=default, converter=convert)


def choice(default: str | None, choices: Sequence[str]) -> Any:
    def check(_: Any, field: Any, value: Any) -> None:
        if value not in (default, *choices):
            raise unknown(field.name, value, choices)

    return attrs.field(default=default, validator=check)


def constructed_from(
    kind: Callable[P, S],
) -> Callable[[Callable[[T, S], None]], Callable[Concatenate[T, P], None]]:
    """Give a constructor that takes one `kind` of settings their fields as its arguments."""

    def decorate(start: Callable[[T, S], None]) -> Callable[Concatenate[T, P], None]:
        def __init__(self: T, /, *arguments: P.args, **keywords: P.kwargs) -> None:
            start(self, kind(*arguments, **keywords))

        settings: Any = kind
        lines = [f"    {name}: {one.meaning}" for name, one in settings.declarations().items()]
        __init__.__doc__ = "\n".join(["Args:", *lines])
        vars(__init__)["__signature__"] = inspect.signature(settings.__init__)
        return __init__

    return decorate


def built_in_taxonomy(names: Sequence[str]) -> str:
    """The spec that combines these built-in taxonomies."""
    listed = ", ".join(f"conformal_core.{name}" for name in names)
    return f"conformal_core.combined([{listed}])" if len(names) > 1 else listed


def no_effect(what: str, cure: str) -> ConformalError:
    return ConformalError(f"{what} would have no effect. {cure}")
