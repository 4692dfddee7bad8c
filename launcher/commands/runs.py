"""`ringleader status`, `logs`, `stop` and `runs`."""

import json
import sys
from pathlib import Path
from typing import Annotated

import typer

from ringleader.cluster.files import bytes_in
from ringleader.cluster.run.folder import RunFolder
from ringleader.cluster.terminal import printable
from ringleader.configs.errors import UsageError
from ringleader.configs.loader import user_defaults
from ringleader.launcher.api import control
from ringleader.launcher.commands import means
from ringleader.launcher.commands.listing import find_runs, ranked_statuses, runs_table
from ringleader.launcher.commands.options import AsJson, RunPath
from ringleader.launcher.console import show
from ringleader.launcher.messages import tell
from ringleader.launcher.summary import status_text

_MAX_LINE = 1 << 20


def status(run: RunPath, as_json: AsJson = False) -> None:
    """Show a run's state, metrics and, if it failed, the rank at fault and the cause."""
    found = control.status(RunFolder.existing(run))
    for warning in found["warnings"]:
        tell(f"warning: {warning}")
    show(json.dumps(found, indent=2) if as_json else status_text(found))


def logs(
    run: RunPath,
    follow: Annotated[
        bool, typer.Option("-f", "--follow", help="Keep printing until the run ends.")
    ] = False,
    rank: Annotated[int, typer.Option("--rank", min=0, help="The rank whose log to show.")] = 0,
) -> None:
    """Show one rank's full output."""
    folder = RunFolder.existing(run)
    path, shown = folder.log(rank), 0
    watch = control.Watch(folder) if follow else None
    while True:
        active = watch is not None and watch.is_active()
        if path.exists():
            shown = _show_log(path, shown, whole_lines=active)
        if not (watch and active):
            break
        watch.pause()
    if path.exists():
        return
    if rank == 0 and folder.slurm_log.exists() and not control.is_active(folder):
        tell("no rank has started; the batch script said:")
        _show_log(folder.slurm_log)
    else:
        state = control.status(folder)["state"]
        raise UsageError(f"rank {rank} has no log in {folder.logs}; the run is {state}")


def _show_log(log: Path, start: int = 0, whole_lines: bool = False) -> int:
    """Returns how far it got."""
    with log.open("rb") as file:
        file.seek(start)
        while line := file.readline(_MAX_LINE):
            if whole_lines and len(line) < _MAX_LINE and not line.endswith(b"\n"):
                break
            start += len(line)
            sys.stdout.write(printable(line.decode(errors="replace")))
    sys.stdout.flush()
    return start


def stop(
    run: RunPath,
    wait: Annotated[bool, typer.Option(help="Return only when the job has ended.")] = True,
) -> None:
    """Save a checkpoint and end the job. The run can be resumed, but is not requeued."""
    control.stop(RunFolder.existing(run), wait)


def runs(
    root: Annotated[Path | None, typer.Argument(help="Where to look.", show_default="runs")] = None,
    as_json: AsJson = False,
    sizes: Annotated[bool, typer.Option("--sizes", help="Show each run's disk usage.")] = False,
    mean_over: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY,...", help="Average runs that differ only in these settings."),
    ] = None,
) -> None:
    """List runs, the best first."""
    keys = [key.strip() for text in mean_over or () for key in text.split(",")]
    if "" in keys or (keys and sizes):
        raise UsageError("--mean-over takes settings, such as seed,params.fold, and no --sizes")
    root = root or user_defaults()[1]
    statuses = ranked_statuses(find_runs(root))
    if sizes:
        statuses = [
            status | {"bytes": bytes_in(Path(status["path"]).resolve())} for status in statuses
        ]
    if keys:
        groups = means.mean_over(statuses, keys)
        show(json.dumps(groups, indent=2) if as_json else means.means_text(groups))
    elif as_json:
        show(json.dumps(statuses, indent=2))
    else:
        show(runs_table(statuses) if statuses else f"there are no runs in {root}")
