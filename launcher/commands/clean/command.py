"""Listing what runs can do without, and removing it."""

import os
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Annotated

import typer
from rich.filesize import decimal

from ringleader.cluster.files import bytes_in
from ringleader.cluster.protocol import Exit
from ringleader.cluster.run import checkpoints, ownership
from ringleader.cluster.run.folder import RunFolder, steps_among
from ringleader.cluster.run.lease import Lease
from ringleader.configs.errors import UsageError
from ringleader.launcher.api import control
from ringleader.launcher.commands.clean import needs, surplus
from ringleader.launcher.commands.clean.surplus import Item
from ringleader.launcher.commands.listing import find_runs
from ringleader.launcher.console import show
from ringleader.launcher.messages import table, tell
from ringleader.launcher.summary import short


def clean(
    paths: Annotated[list[Path], typer.Argument(metavar="RUN...", help="Runs, or their folder.")],
    yes: Annotated[bool, typer.Option("--yes", help="Remove what is listed.")] = False,
) -> None:
    """Free disk space: list what runs no longer need, and with --yes remove it.

    A finished run keeps its last checkpoint, its single best and those of checkpoint.keep_every,
    whatever keep_last and keep_best say. The exit code is 2 if a run had to be left alone.
    """
    paths = [x for path in paths for x in [run.path for run in find_runs(path)] or [path]]
    paths = list({os.path.realpath(path): path for path in paths}.values())
    named = needs.named_by_runs([run for run in map(RunFolder.at, paths) if run.is_run()])
    total, code = 0, Exit.FINISHED
    for path in paths:
        try:
            total += _clean(RunFolder.existing(path), named, yes)
        except (UsageError, OSError) as error:
            tell(f"error: {error}")
            code = max(code, Exit.USAGE if isinstance(error, UsageError) else Exit.FAILED)
    if total:
        show(f"removed {decimal(total)}" if yes else f"--yes would remove {decimal(total)}")
    elif code == Exit.FINISHED:
        show("there is nothing to remove")
    raise typer.Exit(code)


def _clean(run: RunFolder, named: dict[Path, str], remove: bool) -> int:
    """Returns the bytes that go."""
    needs.refuse_if_in_use(run)
    finished = control.status(run)["state"] == "finished"
    with ExitStack() as leases:
        for fit in surplus.fits(run) if remove and finished else ():
            if fit.checkpoint_steps() and ownership.is_ours(fit.lease, ownership.LEASE):
                leases.enter_context(Lease(fit, "clean.0"))  # so that none goes back to one of them
        items = surplus.find(run, finished, named)
        sizes = [sum(map(bytes_in, item.files or [item.path])) for item in items]
        rows = [
            ("remove" if item.files else "keep", decimal(size), short(item.path), item.text)
            for item, size in zip(items, sizes, strict=True)
        ]
        if rows:
            show(table(rows))
        for item in items if remove else ():
            _remove(item, run)
    return sum(size for item, size in zip(items, sizes, strict=True) if item.files)


def _remove(item: Item, run: RunFolder) -> None:
    path, files = item.path, item.files
    if files and (fit := RunFolder(path.parents[1])) in surplus.fits(run):
        for step in steps_among([path.name]):
            # Hidden first, so that a half-removed checkpoint is never taken for a damaged one.
            path = path.rename(checkpoints.partial(fit, step))
            files = [path / file.name for file in files]
    for file in files:
        file.unlink()
    inside = [*sorted(path.rglob("*"), reverse=True), path] if files else []
    above = [x for x in path.parents if files and run.path in x.parents]
    for folder in (*inside, *above):
        with suppress(OSError):  # only an empty one goes
            folder.rmdir()
