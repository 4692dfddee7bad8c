"""The `ringleader` program."""

import sys

import typer

from ringleader.cluster.protocol import Exit
from ringleader.configs.errors import UsageError, WorkError
from ringleader.launcher.cli import doctor, launch, models, pack, runs, setup, studies

app = typer.Typer(
    name="ringleader",
    help="Train a TensorFlow model on many GPUs and nodes from one YAML file.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for module in (launch, studies, runs, models, setup, doctor, pack):
    app.add_typer(module.commands)


def main() -> None:
    try:
        app()
    except (UsageError, WorkError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(Exit.USAGE if isinstance(error, UsageError) else Exit.FAILED)
