"""`ringleader runs` and `ringleader logs`."""

import sys
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ringleader.cluster.run.folder import RunFolder
from ringleader.cluster.run.ownership import config_file
from ringleader.configs.errors import UsageError
from ringleader.configs.loader import load
from ringleader.launcher.console import table, tell
from ringleader.launcher.jobs import control
from ringleader.launcher.slurm.commands import polite_pause
from ringleader.launcher.summary import short


def find_runs(root: Path, depth: int = 3) -> list[RunFolder]:
    if RunFolder.at(root).is_run():
        return [RunFolder.at(root)]
    folders = sorted(root.glob("*/")) if depth else []
    return [run for folder in folders for run in find_runs(folder, depth - 1)]


def ranked_statuses(folders: Iterable[RunFolder]) -> list[dict[str, Any]]:
    """Runs that share a task and a metric stand together, the best first."""
    keyed = []
    for folder in folders:
        try:
            status, config = control.status(folder, sparing=True), load(config_file(folder)).config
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


def show_log(folder: RunFolder, rank: int, follow: bool) -> None:
    """With `follow`, go on until the run has no job left."""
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
    if (
        not path.exists()
        and rank == 0
        and folder.slurm_log.exists()
        and not control.is_active(folder)
    ):
        tell("no rank has started; the batch script said:")
        sys.stdout.buffer.write(folder.slurm_log.read_bytes())
    elif not path.exists():
        state = control.status(folder)["state"]
        raise UsageError(f"rank {rank} has no log in {folder.logs}; the run is {state}")
