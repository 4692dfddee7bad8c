"""The `ringleader` program."""

import io
import sys
from typing import Annotated

import typer

from ringleader.cluster.protocol import Exit
from ringleader.configs.errors import UsageError, WorkError
from ringleader.launcher.cli import (
    command_line,
    doctor,
    init,
    launch,
    models,
    options,
    pack,
    report,
    runs,
    setup,
    studies,
)
from ringleader.launcher.console import is_terminal

app = typer.Typer(
    name="ringleader",
    help="Train a TensorFlow model on many GPUs and nodes from one YAML file.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    # A log or a pipe gets no boxes.
    rich_markup_mode="rich" if is_terminal(sys.stdout) and is_terminal(sys.stderr) else None,
    context_settings={"help_option_names": ["-h", "--help"], "terminal_width": 100},
)
for module in (init, setup, doctor, pack, launch, studies, runs, report, models):
    app.add_typer(module.commands)


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"ringleader {version('ringleader')}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    pass


def _arguments() -> list[str]:
    name, *words = sys.argv[1:] or [""]
    if name not in ("run", "submit") or {"-h", "--help"} & set(words[:1]):
        return sys.argv[1:]
    return [name, *command_line.rewrite(words, options.names_with_a_value())]


def _print_any_text() -> None:
    """A batch job's locale may be ASCII, and a file's name need not be valid in any."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        if sys.stdout.encoding.lower() in ("ascii", "utf-8"):
            sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
        else:
            sys.stdout.reconfigure(errors="backslashreplace")


def main() -> None:
    _print_any_text()
    try:
        app(_arguments())
    except (UsageError, WorkError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(Exit.USAGE if isinstance(error, UsageError) else Exit.FAILED)
