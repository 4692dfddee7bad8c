"""Finding the runs under a folder, ranking them, and their table."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from rich.filesize import decimal

from ringleader.cluster.run import lease
from ringleader.cluster.run.folder import RunFolder
from ringleader.cluster.run.saved_config import read_config
from ringleader.cluster.supervision.status import NO_ANSWER
from ringleader.configs.errors import UsageError
from ringleader.configs.schema import Validate
from ringleader.launcher.api import control
from ringleader.launcher.backends.polling import sharing_answers
from ringleader.launcher.messages import table, tell
from ringleader.launcher.summary import short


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
