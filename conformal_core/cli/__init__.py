"""The `conformal` command. Each command imports what it needs when it runs, so help is quick."""

import gc
import os
import signal
import sys
from typing import Annotated

import typer

from conformal_core.cli import classify, compare, demo, monitor, plugins, reproduce
from conformal_core.files.signals import stop_signals

BAD_INPUT, INTERRUPTED, CLOSED_PIPE = 2, 130, 141

app = typer.Typer(
    help="Monitor streams and classify tracks, with distribution-free error guarantees.",
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (
    demo.demo,
    monitor.monitor,
    classify.classify,
    compare.compare,
    reproduce.reproduce,
):
    app.command()(command)
app.add_typer(plugins.app, name="plugins")


def _show_version(is_asked: bool) -> None:
    if is_asked:
        from importlib import metadata

        print("conformal-core", metadata.version("conformal-core"))
        raise typer.Exit


@app.callback()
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
    gc.set_threshold(100_000)  # importing numba makes many objects and no garbage
    status = run(sys.argv[1:])
    gc.freeze()  # nor need they be searched on the way out
    sys.exit(status)


def run(arguments: list[str]) -> int:
    """Run one command line, and return its exit status."""
    command = typer.main.get_command(app)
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
