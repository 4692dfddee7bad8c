"""`ringleader report`."""

from pathlib import Path
from typing import Annotated

import typer

from ringleader.launcher.commands.scale.efficiency import Efficiency


def report(
    folders: Annotated[
        list[Path],
        typer.Argument(metavar="RUN...", help="Runs, folders of runs, or scaling studies."),
    ],
    out: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="The page to write.", show_default="report.html"),
    ] = None,
    efficiency: Efficiency = None,
) -> None:
    """Write one self-contained HTML page about runs or scaling studies."""
    # --help loads every command, and matplotlib is slow to import.
    from ringleader.launcher.commands.report.page import write_report

    write_report(folders, out, efficiency)
