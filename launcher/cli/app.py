"""The `ringleader` program."""

import errno
import io
import sys
from collections.abc import Collection
from pkgutil import resolve_name
from typing import Annotated, Any

import typer

from ringleader.cluster.protocol import Exit
from ringleader.configs.errors import UsageError, WorkError
from ringleader.launcher import program_start
from ringleader.launcher.cli import command_line
from ringleader.launcher.cli.help_text import PlainCommand
from ringleader.launcher.console import is_terminal, show, show_messages

# By the panel of --help: each command's name, and the module of launcher/commands that defines it.
COMMANDS = {
    "Prepare": {"init": "init", "setup": "setup", "doctor": "doctor.command", "pack": "pack"},
    "Train": {
        "run": "train",
        "submit": "train",
        "resume": "train",
        "check": "check",
        "sweep": "sweep.command",
        "scale": "scale.command",
    },
    "Follow": {
        "status": "runs",
        "logs": "runs",
        "stop": "runs",
        "runs": "runs",
        "clean": "clean.command",
        "report": "report.command",
        "sync": "sync.command",
    },
    "Use": {"evaluate": "evaluate", "predict": "predict", "export": "export"},
}
_BAD_PATH = (errno.ENAMETOOLONG, errno.ELOOP, errno.ENOTDIR)


def make_app(words: Collection[str] = ()) -> typer.Typer:
    """If `words` name a command, the app has only that, and the others' imports are saved."""
    app = typer.Typer(
        name="ringleader",
        help="Multi-GPU and multi-node distributed training for TensorFlow and Keras.",
        callback=_root,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        # A log or a pipe gets no boxes.
        rich_markup_mode="rich" if is_terminal(sys.stdout) and is_terminal(sys.stderr) else None,
        context_settings={"help_option_names": ["-h", "--help"], "terminal_width": 100},
    )
    known = [(name, panel) for panel, names in COMMANDS.items() for name in names]
    for name, panel in [pair for pair in known if pair[0] in words] or known:
        module = f"ringleader.launcher.commands.{COMMANDS[panel][name]}"
        app.command(name, cls=PlainCommand, rich_help_panel=panel)(resolve_name(f"{module}:{name}"))
    return app


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"ringleader {version('ringleader')}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    show_messages()


def _arguments(app: typer.Typer) -> list[str]:
    name, *words = sys.argv[1:] or [""]
    if name not in ("run", "submit", "scale") or {"-h", "--help"} & set(words[:1]):
        return sys.argv[1:]
    group: Any = typer.main.get_command(app)
    options = [x for x in group.commands[name].params if x.param_type_name == "option"]
    with_value = {flag for option in options if not option.is_flag for flag in option.opts}
    return [name, *command_line.rewrite(words, with_value)]


def main() -> None:
    program_start.count_it()
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A batch job's locale may be ASCII, and a file's name need not be valid in any.
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
    try:
        app = make_app(sys.argv[1:2])
        app(_arguments(app))
    except (UsageError, WorkError, OSError) as error:
        show(f"error: {error}", sys.stderr)
        bad_path = isinstance(error, OSError) and error.errno in _BAD_PATH
        sys.exit(Exit.USAGE if isinstance(error, UsageError) or bad_path else Exit.FAILED)
