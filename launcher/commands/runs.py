"""`ringleader status`, `logs`, `stop` and `runs`."""

import json
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.filesize import decimal

from ringleader.cluster.run import lease
from ringleader.cluster.run.folder import RunFolder
from ringleader.cluster.run.saved_config import read_config
from ringleader.cluster.supervision.status import NO_ANSWER
from ringleader.cluster.terminal import printable
from ringleader.configs.errors import UsageError
from ringleader.configs.loader import user_defaults
from ringleader.configs.schema import Validate
from ringleader.launcher.api import control
from ringleader.launcher.backends.polling import sharing_answers
from ringleader.launcher.commands import means
from ringleader.launcher.commands.options import AsJson, RunPath
from ringleader.launcher.console import show
from ringleader.launcher.messages import table, tell
from ringleader.launcher.summary import short, status_text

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


def find_folders(root: Path, is_wanted: Callable[[Path], bool], depth: int = 3) -> list[Path]:
    try:
        if is_wanted(root):
            return [root]
        inner = sorted(root.glob("*/")) if depth else []
    except PermissionError:
        tell(f"warning: {root} is left out, since it cannot be read")
        return []
    return [path for folder in inner for path in find_folders(folder, is_wanted, depth - 1)]


def find_runs(root: Path, depth: int = 3) -> list[RunFolder]:
    return list(map(RunFolder.at, find_folders(root, lambda x: RunFolder.at(x).is_run(), depth)))


def files_under(path: Path) -> Iterator[Path]:
    """All but folders. A link is one of them, and is not followed."""
    if path.is_symlink() or not path.is_dir():
        yield path
        return
    for parent, folders, files in os.walk(path):
        links = [name for name in folders if os.path.islink(os.path.join(parent, name))]
        yield from (Path(parent, name) for name in (*files, *links))


def bytes_in(path: Path) -> int:
    total = 0
    for file in files_under(path):
        with suppress(OSError):  # a live run has just removed it
            total += file.lstat().st_size
    return total


@sharing_answers()
def ranked_statuses(folders: Iterable[RunFolder]) -> list[dict[str, Any]]:
    """Runs that share a task and a metric stand together, the best first."""
    keyed, folders = [], list(folders)
    for folder in folders:
        with suppress(OSError):
            lease.watch(folder)  # all at once, since each dead owner takes seconds to tell
    for folder in folders:
        try:
            status = control.status(folder, sparing=True)
            config = read_config(folder.fit(status["fit"])).config
        except (UsageError, OSError) as error:
            tell(f"warning: {folder.path} is left out: {error}")
            continue
        for warning in status["warnings"]:
            tell(f"warning: {warning}")
        task, rule = (Path(config.task).name, config.validation) if config else ("", Validate())
        value = status["best"]["value"] if status["best"] else None
        score = 0 if value is None else value if rule.mode == "min" else -value
        keyed.append(((value is None, task, rule.metric, score), status))
    return [status for _, status in sorted(keyed, key=lambda pair: pair[0])]


def runs_table(statuses: list[dict[str, Any]]) -> str:
    rows: list[tuple[object, ...]] = [
        ("run", "state", "step", "best", "size", "commit", "description")
    ]
    for status in statuses:
        best, commit = status["best"], status["git_commit"] or ""
        scored = best and best["value"] is not None
        rows.append(
            (
                short(Path(status["path"])),
                "unknown" if status["slurm_state"] == NO_ANSWER else status["state"],
                status["step"],
                f"{best['metric']} {best['value']:.4g}" if scored else "",
                decimal(status["bytes"]) if "bytes" in status else "",
                commit[:8] + "+" * commit.endswith("-dirty"),
                status["description"],
            )
        )
    filled = [column for column in zip(*rows, strict=True) if set(column[1:]) != {""}]
    return table(zip(*filled, strict=True))
