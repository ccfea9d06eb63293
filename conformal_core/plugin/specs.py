"""Specs such as "extended_s(d=2)": parsed, never evaluated, and written out with all defaults."""

import ast
import functools
import inspect
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from conformal_core.interfaces import KINDS, Component
from conformal_core.plugin.registry import registry
from conformal_core.types import ConformalError, name_of, unknown

LONGEST = 100_000
DEEPEST = 16
WORDS = {"true": True, "false": False}  # as TOML spells them
Spec = str | Mapping[str, Any] | Component


def resolve(spec: Spec, kind: str | None = None) -> Any:
    """The plugin that a string, a table with a `name`, or an instance stands for.

    `kind`, such as "measure" or "betting", narrows the search.
    """
    if isinstance(spec, str):
        spec = _from_node(_parse(spec), kind, 0)
    elif isinstance(spec, Mapping):
        spec = _from_table(spec, kind, 0)
    elif isinstance(spec, type) and issubclass(spec, Component):
        spec = build(spec, [], {})
    if not isinstance(spec, KINDS.get(kind, ()) if kind else Component):
        raise ConformalError(f"{spec!r:.80} is not a {kind or 'known'} plugin, nor a spec of one.")
    return spec


def component(name: str, /, **parameters: Any) -> Any:
    """The plugin called `name`, with parameters that need not be literals."""
    return build(registry().find(name).plugin, [], parameters)


def build(plugin: type, positional: list[Any], keywords: Mapping[str, Any]) -> Any:
    known = signature(plugin)
    for key in keywords.keys() - known.parameters.keys():
        raise unknown(f"{name_of(plugin)} parameter", key, known.parameters)
    try:
        if positional or keywords or known.parameters:  # for a plainer message than a call gives
            known.bind(*positional, **keywords)
        return plugin(*positional, **keywords)
    except Exception as error:
        raise ConformalError(f"{name_of(plugin)}: {(error.args or [error])[0]}") from error


signature: Callable[[type], inspect.Signature] = functools.cache(inspect.signature)


def parameters_of(plugin: Component) -> dict[str, Any]:
    return {name: getattr(plugin, name, None) for name in signature(type(plugin)).parameters}


def describe(value: Any) -> str:
    """The spec of a plugin, with every default. Large fitted arrays show only their shape."""
    if isinstance(value, Component):
        listed = ", ".join(f"{key}={describe(item)}" for key, item in parameters_of(value).items())
        return name_of(type(value)) + (f"({listed})" if listed else "")
    if isinstance(value, np.ndarray):
        return repr(value.tolist()) if value.size <= 16 else f"<array {value.shape}>"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(describe, value))}]"
    is_literal = isinstance(value, str | int | float | None)
    return repr(value) if is_literal else f"<{type(value).__name__}>"


def within(value: Any) -> Iterator[Component]:
    """Every plugin in a plugin or a list, however deeply nested."""
    if isinstance(value, Component):
        yield value
        value = parameters_of(value)
    if isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from within(item)


def record(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Settings as plain data: specs with all defaults, and the versions of their packages."""

    def plain(value: Any) -> Any:
        if type(value) in (int, float, bool, str, type(None)):
            return value
        if isinstance(value, list | tuple):
            return [plain(item) for item in value]
        if isinstance(value, dict):
            return {key: plain(item) for key, item in value.items()}
        return describe(value) if isinstance(value, Component) else value

    holders = [value for value in settings.values() if isinstance(value, Component | tuple | dict)]
    entries = [registry().entry_of(type(plugin)) for plugin in within(holders)]
    versions = {entry.package: entry.version for entry in entries if entry}
    return {key: plain(value) for key, value in settings.items()} | {"versions": versions}


@functools.lru_cache(256)
def _parse(text: str) -> ast.expr:
    if len(text) > LONGEST:
        raise ConformalError(f"A spec may have at most {LONGEST:,} characters.")
    try:
        return ast.parse(text.strip(), mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise ConformalError(
            f"Cannot read the spec {text!r:.80}. Write name(key=value)."
        ) from error


def _dotted(node: Any) -> str:
    return str(node.id if isinstance(node, ast.Name) else f"{node.value.id}.{node.attr}")


def _check_depth(depth: int) -> None:
    if depth > DEEPEST:
        raise ConformalError(f"A spec may nest at most {DEEPEST} deep.")


def _from_node(node: ast.expr, kind: str | None, depth: int) -> Any:
    _check_depth(depth)
    match node:
        case ast.Constant(value=str() | int() | float() | None as literal):
            return literal
        case ast.UnaryOp(ast.USub() | ast.UAdd() as sign, ast.Constant(int() | float() as size)):
            return -size if isinstance(sign, ast.USub) else size
        case ast.List(items) | ast.Tuple(items):
            return [_from_node(item, None, depth + 1) for item in items]
        case ast.Name(word) if word in WORDS:
            return WORDS[word]
        case ast.Name() | ast.Attribute(ast.Name()):
            return build(registry().find(_dotted(node), kind).plugin, [], {})
        case ast.Call(ast.Name() | ast.Attribute(ast.Name()) as name, positional, keywords):
            plugin = registry().find(_dotted(name), kind).plugin
            named = {str(item.arg): _from_node(item.value, None, depth + 1) for item in keywords}
            if len(named) < len(keywords):
                raise ConformalError(f"{name_of(plugin)}: a parameter is given twice.")
            return build(plugin, [_from_node(item, None, depth + 1) for item in positional], named)
    raise ConformalError(
        f"A spec holds only plugin names and literals; column {node.col_offset + 1} has neither."
    )


def _from_table(value: Any, kind: str | None, depth: int) -> Any:
    _check_depth(depth)
    if isinstance(value, list | tuple):
        return [_from_table(item, None, depth + 1) for item in value]
    if not isinstance(value, Mapping):
        return value
    if "name" not in value:
        raise ConformalError(f'A spec table needs the key "name": {value!r:.80}')
    named = {key: _from_table(item, None, depth + 1) for key, item in value.items()}
    return build(registry().find(str(named.pop("name")), kind).plugin, [], named)
