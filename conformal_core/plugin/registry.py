"""Find installed plugins, and look them up by name."""

import contextlib
import functools
import inspect
import itertools
import logging
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar

import entrypoints
import pluggy

from conformal_core.interfaces import KINDS, Component
from conformal_core.types import ConformalError, name_of, unknown

GROUP = "conformal_core"
LOCAL = "local"  # the package of a class that was registered in this process
hookimpl = pluggy.HookimplMarker(GROUP)
C = TypeVar("C", bound=type)


class Hooks:
    @pluggy.HookspecMarker(GROUP)
    def conformal_register(self, register: Callable[[type], Any]) -> None:
        """Call `register` with each class that the package offers."""


class Entry(NamedTuple):
    name: str
    kind: str
    package: str
    version: str
    plugin: type[Component]

    @property
    def qualified(self) -> str:
        return f"{self.package}.{self.name}"


class Registry:
    def __init__(self) -> None:
        self.entries: dict[tuple[str, str, str], Entry] = {}
        self.packages = {LOCAL: 0}
        self.failures: dict[str, str] = {}

    def add(self, plugin: type, package: str = LOCAL, version: str = "") -> None:
        kinds = [kind for kind, base in KINDS.items() if base in getattr(plugin, "__mro__", ())]
        if not kinds:
            raise ConformalError(f"{plugin!r} is not a subclass of any plugin interface.")
        if inspect.isabstract(plugin):
            missing = ", ".join(sorted(vars(plugin)["__abstractmethods__"]))
            raise ConformalError(f"{plugin.__name__} must define {missing}.")
        if self.entry_of(plugin):
            return
        key = (name_of(plugin), kinds[0], package)
        if key in self.entries and package != LOCAL:  # a notebook may redefine its own class
            raise ConformalError(f'It registers two plugins named "{key[0]}".')
        self.entries[key], self.packages[package] = Entry(*key, version, plugin), 0

    def entry_of(self, plugin: type) -> Entry | None:
        return next((entry for entry in self.entries.values() if entry.plugin is plugin), None)

    def find(self, name: str, kind: str | None = None) -> Entry:
        """The one entry called `name` or `package.name`."""
        keys = itertools.product(
            {name, name.rpartition(".")[2]}, [kind] if kind else KINDS, self.packages
        )
        found = [e for e in map(self.entries.get, keys) if e and name in (e.name, e.qualified)]
        if len({entry.kind for entry in found}) > 1:  # a new built-in must not hide another kind's
            found = [entry for entry in found if entry.package != GROUP] or found
        if len(found) > 1:
            choices = " or ".join(f'"{entry.qualified}" ({entry.kind})' for entry in found)
            raise ConformalError(f'More than one plugin is named "{name}". Write {choices}.')
        if not found:
            names = {entry.name for entry in self.entries.values() if kind in (None, entry.kind)}
            error = unknown(kind or "plugin", name, sorted(names))
            causes = (f" {source} failed to load: {why}" for source, why in self.failures.items())
            raise ConformalError(f"{error}{''.join(causes)}")
        return found[0]

    def discover(self) -> None:
        for point, package, version in self._entry_points():
            package = re.sub(r"\W+", "_", package).lower()
            try:
                manager = pluggy.PluginManager(GROUP)  # one each, so that a failure stays its own
                manager.add_hookspecs(Hooks)
                manager.register(point.load())
                if not manager.hook.conformal_register.get_hookimpls():
                    raise ConformalError("It has no conformal_register marked with @hookimpl.")
                add = functools.partial(self.add, package=package, version=version)
                manager.hook.conformal_register(register=add)
            except (Exception, SystemExit) as error:
                self.failures[f"{package} ({point.name})"] = f"{type(error).__name__}: {error}"

    def _entry_points(self) -> Iterator[tuple[Any, str, str]]:
        try:
            for point in entrypoints.get_group_all(GROUP):
                yield point, point.distro.name, point.distro.version
        except Exception as error:
            # One unreadable file ends that search, so go through the packages one by one.
            from importlib import metadata

            cause = " ".join(str(error).split())
            logging.getLogger(GROUP).warning("A package has broken entry points: %s", cause)
            for package in metadata.distributions():
                with contextlib.suppress(Exception):
                    for point in package.entry_points.select(group=GROUP):
                        yield point, package.name, package.version


_registry = Registry()


@functools.cache
def registry() -> Registry:
    _registry.discover()
    return _registry


def register(plugin: C) -> C:
    """Make a class available by name in this process. Works as a decorator."""
    _registry.add(plugin)
    return plugin
