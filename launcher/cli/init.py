"""The command that starts a project."""

from pathlib import Path
from typing import Annotated

import typer

commands = typer.Typer()


@commands.command(rich_help_panel="Prepare")
def init(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A new or existing folder.")],
) -> None:
    """Write a task and a config that train at once."""
    from ringleader.launcher.new_project import write_project

    write_project(folder)
