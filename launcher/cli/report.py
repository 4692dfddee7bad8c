"""The command that writes runs and studies as a page."""

from pathlib import Path
from typing import Annotated

import typer

commands = typer.Typer()


@commands.command(rich_help_panel="Follow")
def report(
    folders: Annotated[
        list[Path],
        typer.Argument(metavar="RUN...", help="Runs, folders of runs, or scaling studies."),
    ],
    out: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="The page to write.", show_default="report.html"),
    ] = None,
) -> None:
    """Write one self-contained HTML page about runs."""
    from ringleader.launcher.report.page import write_report

    write_report(folders, out)
