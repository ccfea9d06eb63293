"""Options that several commands share."""

import functools
import inspect
import pkgutil
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

KINDS = ("measure", "betting", "taxonomy", "forecaster")


def option(description: str, metavar: str | None = None, *names: str) -> Any:
    return typer.Option(*names, help=description, metavar=metavar)


def with_settings(command: Callable[..., None], source: str | None) -> Callable[..., None]:
    """The command, with an option for each setting of the class that `source` names."""
    *parameters, _ = inspect.signature(command).parameters.values()
    if source:
        settings = pkgutil.resolve_name(source)
        defaults, declared = inspect.signature(settings).parameters, settings.declarations().items()
        parameters += [_as_option(defaults[name], one) for name, one in declared if one.option]
    wrapper = functools.wraps(command)(lambda **given: command(**given))
    vars(wrapper)["__signature__"] = inspect.Signature(parameters)
    wrapper.__annotations__ = {one.name: one.annotation for one in parameters}
    return wrapper


def _as_option(setting: inspect.Parameter, declared: Any) -> inspect.Parameter:
    names = [f"--{setting.name.replace('_', '-')}"] * (setting.default is False)  # with no opposite
    metavars = {str: "SPEC" if setting.name in KINDS else "NAME", int: "N", float: "X"}
    info = option(declared.meaning, metavars.get(declared.option), *names)
    kind = declared.option | None if setting.default is None else declared.option
    return setting.replace(kind=setting.KEYWORD_ONLY, annotation=Annotated[kind, info])


File = Annotated[
    str,
    typer.Argument(
        metavar="FILE", help="CSV, TSV, JSON, JSON Lines, Parquet or xlsx; - for standard input."
    ),
]
Group = Annotated[str | None, option("A column of groups to rank within.", "COLUMN")]
Seed = Annotated[int, option("Selects all random draws.", "N")]
State = Annotated[Path | None, option("Resume from this file, and save to it.", "FILE")]
Plot = Annotated[Path | None, option("Draw a .png, .svg or .pdf.", "FILE")]
TimeFormat = Annotated[
    str | None, option('How times are spelled, as "%d/%m/%Y", if in doubt.', "FORMAT")
]
Json = Annotated[bool, option("Print the result as JSON.", None, "--json")]
Encoding = Annotated[str, option("The file's text encoding.", "NAME")]
Decimal = Annotated[str | None, option('The decimal mark, "." or ",", if in doubt.', "MARK")]
Sheet = Annotated[str | None, option("The workbook's sheet; the first by default.", "NAME")]
AlarmStatus = Annotated[
    int, typer.Option(help="Exit with this status after an alarm.", metavar="N", min=0, max=255)
]
Quick = Annotated[bool, option("Use few seeds and skip slow methods.", None, "--quick")]
Data = Annotated[Path | None, option("Look for the study's files here.", "FOLDER")]
Jobs = Annotated[
    int | None, typer.Option(help="Processes; one a core by default.", metavar="N", min=1)
]
