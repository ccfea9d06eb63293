"""`conformal plugins`."""

import inspect
import keyword
import re
import string
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from conformal_core.cli import options
from conformal_core.cli.options import option

if TYPE_CHECKING:
    from conformal_core.plugin.registry import Entry

TEMPLATES = Path(__file__).with_name("templates")
Name = Annotated[str, typer.Argument(metavar="NAME", help="A plugin's name.")]
app = typer.Typer(help="List, show, check and start plugins.", rich_markup_mode=None)


@app.callback(invoke_without_command=True)
def plugins(context: typer.Context, as_json: options.Json = False) -> None:
    if context.invoked_subcommand is None:
        list_plugins(as_json)


@app.command("list")
def list_plugins(as_json: options.Json = False) -> None:
    """List every installed plugin, and any that failed to load."""
    from conformal_core.cli.terminal import say, show_json, show_table
    from conformal_core.interfaces import KINDS
    from conformal_core.plugin.registry import registry

    entries = sorted(registry().entries.values(), key=lambda e: (list(KINDS).index(e.kind), e.name))
    if as_json:
        show_json({"plugins": [facts(entry) for entry in entries], "failures": registry().failures})
        return
    rows = [
        [
            one["kind"],
            one["spec"],
            f"{one['package']} {one['version']}",
            " ".join(one["summary"].split()),
        ]
        for one in map(facts, entries)
    ]
    show_table([["kind", "name and parameters", "package", "description"], *rows])
    for source, cause in registry().failures.items():
        say(f"{source} failed to load: {cause}")


@app.command()
def show(name: Name, as_json: options.Json = False) -> None:
    """Show a plugin's kind, package, version, parameters and description."""
    from conformal_core.cli.terminal import say, show_json
    from conformal_core.plugin.registry import registry

    found = facts(registry().find(name))
    if as_json:
        show_json(found)
        return
    origin = f"A {found['kind']} plugin from {found['package']} {found['version']}."
    for line in [found["spec"], origin, "", *found["description"].splitlines()]:
        say(line)


@app.command()
def check(name: Name, as_json: options.Json = False) -> None:
    """Test a plugin against the rules that the guarantees rest on."""
    from conformal_core import checks
    from conformal_core.cli.terminal import say, show_json

    faults = checks.check(name)
    if as_json:
        show_json(faults)
    else:
        for title, fault in faults.items():
            words = title.replace("_", " ")
            say(f"FAIL {words}: {fault}" if fault else f"ok   {words}")
    if any(faults.values()):
        raise typer.Exit(1)


@app.command()
def new(
    directory: Annotated[Path, typer.Argument(help="A new folder, which names the plugin.")],
    kind: Annotated[str, option("One of the kinds that `plugins list` shows.", "KIND")] = "betting",
) -> None:
    """Write an installable package with a working plugin, its test and a study."""
    from conformal_core.cli.terminal import say
    from conformal_core.plugin.registry import registry
    from conformal_core.types import ConformalError, unknown

    if kind not in (kinds := {entry.kind: 0 for entry in registry().entries.values()}):
        raise unknown("kind", kind, kinds)
    name = re.sub(r"[-. _]+", "_", directory.resolve().name).strip("_").lower()
    if (
        not re.fullmatch(r"[a-z][a-z0-9_]*", name)
        or keyword.iskeyword(name)
        or name in ("true", "false")
    ):
        raise ConformalError(f'"{name}" cannot name a plugin. Use a letter, then a-z, 0-9 or _.')
    if any(name in (entry.name, entry.package) for entry in registry().entries.values()):
        raise ConformalError(f'"{name}" is the name of an installed plugin. Choose another.')
    if directory.exists() and (not directory.is_dir() or any(directory.iterdir())):
        raise ConformalError(f"{directory} is not empty, so it is left alone.")
    module = f"{name}_plugin"  # so that it hides no other module, and the folder does not hide it
    words = {"name": name, "module": module, "title": f"{name.title().replace('_', '')}Plugin"}
    files = {
        "pyproject.toml": "pyproject.toml",
        "study.toml": f"{kind}.toml",
        f"{module}.py": f"{kind}.py",
        f"test_{name}.py": "test.py",
    }
    directory.mkdir(parents=True, exist_ok=True)
    for target, source in files.items():
        template = string.Template((TEMPLATES / f"{source}.txt").read_text(encoding="utf-8"))
        (directory / target).write_text(template.substitute(words), encoding="utf-8")
    say(f'Wrote the {kind} plugin "{name}" in {directory / module}.py. Next:')
    say(f"  pip install -e {directory.resolve()}")
    say(f"  conformal plugins check {name}")
    say(f"  conformal compare {directory / 'study.toml'} --plot {name}.png")


def facts(entry: "Entry") -> dict[str, Any]:
    from conformal_core.plugin import specs

    parameters = {
        name: None if parameter.default is parameter.empty else specs.describe(parameter.default)
        for name, parameter in specs.signature(entry.plugin).parameters.items()
    }
    listed = ", ".join(
        name if value is None else f"{name}={value}" for name, value in parameters.items()
    )
    description = inspect.cleandoc(entry.plugin.__doc__ or "")
    return {
        "name": entry.name,
        "kind": entry.kind,
        "package": entry.package,
        "version": entry.version,
        "spec": entry.name + (f"({listed})" if listed else ""),
        "parameters": parameters,
        "summary": description.partition("\n\n")[0],
        "description": description,
    }
