"""A run's status and a job's outcome, in words."""

import os
import shlex
import shutil
import sys
from collections.abc import Collection
from pathlib import Path
from typing import Any

from ringleader.cluster.protocol import Exit
from ringleader.cluster.run import course
from ringleader.cluster.run.folder import RunFolder
from ringleader.cluster.run.history import latest_fit
from ringleader.cluster.run.records import Failure
from ringleader.cluster.run.tables import POSITION_COLUMNS
from ringleader.cluster.supervision.status import NO_ANSWER, Activity, read_status
from ringleader.cluster.supervision.verdict import Outcome, describe
from ringleader.cluster.terminal import readable
from ringleader.launcher import gpu_text
from ringleader.launcher.messages import say, table, tell


def short(path: Path) -> str:
    """A path as one would type it here."""
    relative = os.path.relpath(path)
    return shlex.quote(str(path) if relative.startswith("..") else relative)


def program(name: str) -> str:
    """How to call one of our environment's programs from this shell."""
    own = Path(sys.executable).with_name(name)
    return short(own) if own.exists() and shutil.which(name) != str(own) else name


def position(step: int, fit: int) -> str:
    return f"step {step}" + f" of fit {fit}" * (fit > 1)


def announce(folder: RunFolder, outcome: Outcome, trains: bool = True) -> None:
    """The last words of a job."""
    if failure := outcome.failure:
        tell(describe(failure))
        if outcome.exit != Exit.USAGE:
            log = folder.logs if failure.rank is None else folder.log(failure.rank)
            if log.exists():
                tell(f"full output: {short(log)}")
    elif outcome.exit != Exit.FINISHED:
        kept = _newest_checkpoint(folder)
        say(f"stopped ({outcome.stop_reason or 'as asked'}){kept}")
        if trains:
            say(f"to resume: {program('ringleader')} resume {short(folder.path)}")
    elif trains:
        say(f"\n{result(folder)}")


def result(folder: RunFolder) -> str:
    status = read_status(folder, Activity("over"))
    rows = [*_fit(status), *_amendments(status), *_scores(status)]
    rows += gpu_text.status_rows(status["gpus"], each=False)
    rows.append(("run folder", short(folder.path)))
    if status["metrics"]:
        rows.append(("report", f"{program('ringleader')} report {short(folder.path)}"))
    if (curves := folder.fit(status["fit"]).tensorboard).is_dir():
        rows.append(("curves", f"{program('tensorboard')} --logdir {short(curves)}"))
    return table(rows)


def status_text(status: dict[str, Any]) -> str:
    slurm = " ".join(filter(None, (status["job_id"], status["slurm_state"])))
    state = status["state"] + _aside(status["stop_reason"])
    slurm += _aside(status["slurm_reason"])
    if status["slurm_state"] == NO_ANSWER:
        state, slurm = f"unknown ({status['state']}, by its folder alone)", status["job_id"]
    speed = status["examples_per_second"]
    rows = [
        ("run", short(Path(status["path"]))),
        ("description", status["description"]),
        ("state", state),
        ("Slurm job", slurm),
        ("waits for", ", ".join(short(Path(path)) for path in status["waits_for"])),
        *_fit(status),
        ("step", status["step"] if status["attempts"] or status["step"] else None),
        ("ranks", status["world_size"]),
        ("attempts", status["attempts"] or None),
        *_amendments(status),
        ("speed", speed and f"{speed:,.0f} examples/s"),
        *_scores(status),
        *gpu_text.status_rows(status["gpus"], each=True),
        *_account(status),
    ]
    text = table(row for row in rows if row[1] not in (None, ""))
    if status["gpus"] and status["gpus"]["warning"]:
        text += f"\nwarning: {status['gpus']['warning']}"
    return f"{text}\n{describe(Failure(**status['failure']))}" if status["failure"] else text


def score_names(columns: Collection[str]) -> list[str]:
    """The columns that say how good the model is, and not where it stands or how it is moved."""
    # Each objective has both of these, and a metric may well begin like one.
    suffixes = {name.removeprefix("lr") for name in columns if name.startswith("lr_")}
    objectives = {"", *(suffix for suffix in suffixes if f"grad_norm{suffix}" in columns)}
    optimizers = {name + suffix for name in ("lr", "grad_norm") for suffix in objectives}
    return [name for name in columns if name not in (*POSITION_COLUMNS, *optimizers)]


def _newest_checkpoint(folder: RunFolder) -> str:
    latest, _ = latest_fit(folder)
    for number in range(latest, 0, -1):
        if steps := folder.fit(number).checkpoint_steps():
            return f"; the newest checkpoint is at {position(steps[-1], number)}"
    return ""


def span(seconds: float) -> str:
    if seconds < 60:
        return f"{seconds:.1f} s"
    minutes, second = divmod(round(seconds), 60)
    hours, minute = divmod(minutes, 60)
    return f"{hours} h {minute} min" if hours else f"{minute} min {second} s"


def _account(status: dict[str, Any]) -> list[tuple[str, str]]:
    rows, redone, waited = [], status["steps_redone"], status["queue_seconds"]
    if redone is not None:
        rows.append(("steps redone", f"{redone:,}"))
    if status["goodput"] is not None:
        whole = sum(status["seconds"].values())
        rows += [("goodput", f"{status['goodput']:.1%}"), ("time", span(whole))]
        rows += [
            ("", f"{cause} {span(seconds)} ({seconds / whole:.1%})")
            for cause, seconds in status["seconds"].items()
            if seconds
        ]
    return rows if waited is None else [*rows, ("in the queue", span(waited))]


def _fit(status: dict[str, Any]) -> list[tuple[str, str]]:
    return [("fit", str(status["fit"]))] if status["fit"] > 1 else []


def _amendments(status: dict[str, Any]) -> list[tuple[str, str]]:
    return [("amended", course.describe(amendment)) for amendment in status["amendments"]]


def _scores(status: dict[str, Any]) -> list[tuple[str, str]]:
    rows = []
    for split in sorted(status["metrics"], key=lambda name: (name != "train", name == "test")):
        row = status["metrics"][split]
        scores = ", ".join(_score(name, row[name]) for name in score_names(row))
        rows.append((split, f"{scores} (step {row['step']})"))
    if best := status["best"]:
        rows.append(("best", f"{_score(best['metric'], best['value'])} (step {best['step']})"))
    return rows


def _score(name: str, value: float | None) -> str:
    return f"{name} {'not finite' if value is None else readable(value)}"


def _aside(text: str | None) -> str:
    return f" ({text})" if text else ""
