"""The `conformal` command. Each command imports what it needs when it runs, so help is quick."""

import gc
import os
import signal
import sys
from typing import Annotated, Any

import typer

from conformal_core.cli import changes, classify, compare, demo, monitor, plugins, reproduce
from conformal_core.cli.options import with_settings
from conformal_core.files.signals import stop_signals

BAD_INPUT, INTERRUPTED, CLOSED_PIPE = 2, 130, 141

SETTINGS = {
    "monitor": "conformal_core.streams.settings:MonitorSettings",
    "classify": "conformal_core.tracks.settings:ClassifierSettings",
}


def application(*wanted: str) -> Any:
    """The commands. Only those `wanted` get their settings' options, which takes numpy."""
    app = typer.Typer(
        help="Monitor streams and classify tracks, with distribution-free error guarantees.",
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback()(_options)
    app.command()(demo.demo)
    for job in monitor.monitor, classify.classify:
        app.command()(with_settings(job, SETTINGS[job.__name__] * (job.__name__ in wanted)))
    app.command()(changes.changes)
    app.command()(compare.compare)
    app.command()(reproduce.reproduce)
    app.add_typer(plugins.app, name="plugins")
    return typer.main.get_command(app)


def _show_version(is_asked: bool) -> None:
    if is_asked:
        from importlib import metadata

        print("conformal-core", metadata.version("conformal-core"))
        raise typer.Exit


def _options(
    version: Annotated[
        bool, typer.Option("--version", help="Show the version.", callback=_show_version)
    ] = False,
) -> None:
    pass


def main() -> None:
    for number in stop_signals():
        signal.signal(number, signal.default_int_handler)
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    os.environ.pop("MPLBACKEND", None)  # a notebook's may be absent here, and files need none
    gc.set_threshold(100_000)  # importing numba makes many objects and no garbage
    status = run(sys.argv[1:])
    gc.freeze()  # nor need they be searched on the way out
    sys.exit(status)


def run(arguments: list[str]) -> int:
    """Run one command line, and return its exit status."""
    command = application(*arguments[:1])
    try:
        with command.make_context("conformal", arguments or ["--help"]) as context:
            command.invoke(context)
        sys.stdout.flush()
    except typer.Exit as leaving:
        return leaving.exit_code
    except KeyboardInterrupt:
        return INTERRUPTED
    except BrokenPipeError:
        os.dup2(
            os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno()
        )  # or the exit flush fails too
        return CLOSED_PIPE
    except Exception as error:
        from conformal_core.files.writing import printable
        from conformal_core.types import ConformalError

        is_usage = hasattr(error, "format_message")
        if not (is_usage or isinstance(error, ConformalError | OSError | MemoryError)):
            raise
        message = error.format_message() if is_usage else str(error) or "Out of memory."  # type: ignore[attr-defined]
        print(f"conformal: {printable(message)}", file=sys.stderr)
        return BAD_INPUT
    return 0
