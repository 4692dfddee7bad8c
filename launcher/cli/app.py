"""The `ringleader` program."""

import sys

import typer

from ringleader.cluster.protocol import Exit
from ringleader.configs.errors import UsageError, WorkError
from ringleader.launcher.cli import (
    command_line,
    doctor,
    launch,
    models,
    options,
    pack,
    runs,
    setup,
    studies,
)

app = typer.Typer(
    name="ringleader",
    help="Train a TensorFlow model on many GPUs and nodes from one YAML file.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for module in (launch, studies, runs, models, setup, doctor, pack):
    app.add_typer(module.commands)


def _arguments() -> list[str]:
    name, *words = sys.argv[1:] or [""]
    if name not in ("run", "submit") or {"-h", "--help"} & set(words[:1]):
        return sys.argv[1:]
    return [name, *command_line.rewrite(words, options.names_with_a_value())]


def main() -> None:
    try:
        app(_arguments())
    except (UsageError, WorkError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(Exit.USAGE if isinstance(error, UsageError) else Exit.FAILED)
