"""`ringleader status`, `logs`, `stop` and `runs`."""

import json
import sys
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Annotated, Any

import typer

from ringleader.cluster.run.folder import RunFolder
from ringleader.cluster.run.ownership import config_file
from ringleader.configs.errors import UsageError
from ringleader.configs.loader import load, user_defaults
from ringleader.launcher.api import control
from ringleader.launcher.backends.base import polite_pause
from ringleader.launcher.commands.options import AsJson, RunPath
from ringleader.launcher.messages import table, tell
from ringleader.launcher.summary import short, status_text


def status(run: RunPath, as_json: AsJson = False) -> None:
    """Show a run's state, scores and, if it failed, the verdict."""
    found = control.status(RunFolder.existing(run))
    print(json.dumps(found, indent=2) if as_json else status_text(found))


def logs(
    run: RunPath,
    follow: Annotated[bool, typer.Option("-f", "--follow", help="Until the run ends.")] = False,
    rank: Annotated[int, typer.Option("--rank", min=0, help="Whose output.")] = 0,
) -> None:
    """Show one rank's full output."""
    folder = RunFolder.existing(run)
    path, shown = folder.log(rank), 0
    active, began, next_look = follow, time.monotonic(), 0.0
    while True:
        if follow and (now := time.monotonic()) > next_look:
            active, next_look = control.is_active(folder), now + polite_pause(now - began)
        if path.exists():
            with path.open("rb") as file:
                file.seek(shown)
                while chunk := file.read(1 << 20):
                    shown += sys.stdout.buffer.write(chunk)
            sys.stdout.buffer.flush()
        if not active:
            break
        time.sleep(0.3)
    if path.exists():
        return
    if rank == 0 and folder.slurm_log.exists() and not control.is_active(folder):
        tell("no rank has started; the batch script said:")
        sys.stdout.buffer.write(folder.slurm_log.read_bytes())
    else:
        state = control.status(folder)["state"]
        raise UsageError(f"rank {rank} has no log in {folder.logs}; the run is {state}")


def stop(
    run: RunPath,
    wait: Annotated[bool, typer.Option(help="Return only when the job has ended.")] = True,
) -> None:
    """Have a run save and end. It can be resumed, but will not continue by itself."""
    control.stop(RunFolder.existing(run), wait)


def runs(
    root: Annotated[Path | None, typer.Argument(help="Where to look.", show_default="runs")] = None,
    as_json: AsJson = False,
) -> None:
    """List runs, the best first."""
    root = root or user_defaults()[1]
    found = find_folders(root, lambda path: RunFolder.at(path).is_run())
    statuses = ranked_statuses(map(RunFolder.at, found))
    if as_json:
        print(json.dumps(statuses, indent=2))
    else:
        print(runs_table(statuses) if statuses else f"there are no runs in {root}")


def find_folders(root: Path, is_wanted: Callable[[Path], bool], depth: int = 3) -> list[Path]:
    if is_wanted(root):
        return [root]
    inner = sorted(root.glob("*/")) if depth else []
    return [path for folder in inner for path in find_folders(folder, is_wanted, depth - 1)]


def ranked_statuses(folders: Iterable[RunFolder]) -> list[dict[str, Any]]:
    """Runs that share a task and a metric stand together, the best first."""
    keyed = []
    for folder in folders:
        try:
            status = control.status(folder, sparing=True)
            config = load(config_file(folder.fit(status["fit"]))).config
        except UsageError as error:
            tell(f"warning: {error}")
            continue
        value = status["best"]["value"] if status["best"] else None
        score = 0 if value is None else value if config.validation.mode == "min" else -value
        task = Path(config.task).name
        keyed.append(((value is None, task, config.validation.metric, score), status))
    return [status for _, status in sorted(keyed, key=lambda pair: pair[0])]


def runs_table(statuses: list[dict[str, Any]]) -> str:
    rows: list[tuple[object, ...]] = [("run", "state", "step", "best", "commit", "description")]
    for status in statuses:
        best, commit = status["best"], status["git_commit"] or ""
        scored = best and best["value"] is not None
        rows.append(
            (
                short(Path(status["path"])),
                status["state"],
                status["step"],
                f"{best['metric']} {best['value']:.4g}" if scored else "",
                commit[:8] + "+" * commit.endswith("-dirty"),
                status["description"],
            )
        )
    filled = [column for column in zip(*rows, strict=True) if set(column[1:]) != {""}]
    return table(zip(*filled, strict=True))
