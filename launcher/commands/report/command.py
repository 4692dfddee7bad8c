"""`ringleader report`."""

from pathlib import Path
from typing import Annotated

import typer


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
    # --help loads every command, and matplotlib is slow to import.
    from ringleader.launcher.commands.report.page import write_report

    write_report(folders, out)
