"""How the bookkeeping grows with a run: CPU time and peak memory at one size and at ten times that.

The folders are synthesised. Each measurement is a process of its own.
"""

import math
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path

from benchmarks.comparison import alternate, verdict
from benchmarks.launching import LAUNCHER, ON_CPU

SCALES = (1, 10)
ROWS, VALIDATIONS, KEPT, RUNS = 100_000, 1_000, 100, 100
SAMPLE = Path(__file__).parents[1] / "tests" / "fixtures" / "format-1"
_OWN = (sys.executable, "-m", "benchmarks.growth")


def cost(command: Sequence[str], folder: Path) -> tuple[float, float]:
    """CPU seconds and MB. A command may print `cpu SECONDS`, to leave out its own start."""
    with tempfile.TemporaryFile("w+") as said:
        environment = os.environ | ON_CPU | {"PYTHONPATH": str(SAMPLE.parents[2])}
        process = subprocess.Popen(command, cwd=folder, env=environment, stdout=said, stderr=said)
        _, process.returncode, usage = os.wait4(process.pid, 0)
        said.seek(0)
        lines = said.read().splitlines()
    if process.returncode:
        raise SystemExit("\n".join([f"{' '.join(command)} failed:", *lines]))
    own = [float(line.split()[1]) for line in lines if line.startswith("cpu ")]
    return own[0] if own else usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def compare(
    title: str,
    prepare: Callable[[Path, int], None],
    commands: Mapping[str, Sequence[str]],
    rounds: int,
    target: float = 1.5,
) -> None:
    """`prepare` fills a folder for a scale, and each command runs in that folder."""
    print(title, flush=True)
    with tempfile.TemporaryDirectory(dir=".", prefix=".bench-") as scratch:
        folders = {str(scale): Path(scratch, str(scale)).absolute() for scale in SCALES}
        for scale, folder in folders.items():
            folder.mkdir()
            prepare(folder, int(scale))
        for name, command in commands.items():
            found = alternate({x: partial(cost, command, folders[x]) for x in folders}, rounds)
            small, large = (
                [statistics.median(column) for column in zip(*costs, strict=True)]
                for costs in found.values()
            )
            both = "; ".join(
                f"{seconds * 1e3:,.1f} ms, {mb:,.0f} MB" for seconds, mb in (small, large)
            )
            print(f"  {name:<34}{both}")
            ratio = max(large[0] / small[0], large[1] / small[1])
            verdict(ratio, "the time or memory at a tenth", target, at_most=True)


def main(rounds: int) -> None:
    status, report = (*LAUNCHER, "status", "run"), (*LAUNCHER, "report", "run")
    compare(
        f"{ROWS:,} and {10 * ROWS:,} metric rows",
        partial(_prepare, "rows"),
        {"status": status, "report": report, "a resume's rewind": (*_OWN, "rewind")},
        rounds,
    )
    for kind, words in (("checkpoints", ""), ("released", ", as release 0.1.0 wrote them")):
        compare(
            f"{VALIDATIONS:,} and {10 * VALIDATIONS:,} validations, a tenth of them kept{words}",
            partial(_prepare, kind),
            {"status": status, "a step, validated and saved": (*_OWN, "save")},
            rounds,
        )
    commands = {"runs": (*LAUNCHER, "runs", ".")}
    compare(f"{RUNS:,} and {10 * RUNS:,} runs", partial(_prepare, "runs"), commands, rounds, 10)


def _prepare(kind: str, folder: Path, scale: int) -> None:
    """In another process, since a child's peak memory starts at its parent's."""
    cost((*_OWN, kind, str(scale)), folder)


def _rows(scale: int) -> None:
    from ringleader.cluster.run.folder import RunFolder
    from ringleader.trainer.tracking.tensorboard.events import Events
    from ringleader.trainer.tracking.writers import Writers

    folder = RunFolder(shutil.copytree(SAMPLE, Path("run")))
    shutil.rmtree(folder.tensorboard)
    events = Events(folder, "train", writers := Writers())
    with folder.table("train").open("w") as table:
        table.write("step,epoch,examples,elapsed,loss,grad_norm,lr\n")
        for step in range(1, ROWS * scale + 1):
            table.write(f"{step},{step / 7},{step * 16},{step / 9},{step**-0.5},{1 / step},0.01\n")
            events.value(step, "loss", simple_value=step**-0.5)
            if not step % 10_000:
                events.flush()
                writers.flush(600)


def _rewind() -> None:
    """Twenty times, over a hundred rows that were logged after the checkpoint."""
    from ringleader.cluster.run.folder import RunFolder
    from ringleader.cluster.run.tables import last_row
    from ringleader.trainer.tracking.csv_tables import CsvTracker
    from ringleader.trainer.tracking.tensorboard.board import TensorBoard
    from ringleader.trainer.tracking.writers import Writers

    folder, writers = RunFolder.at("run"), Writers()
    last, began = int((last_row(folder.table("train")) or {})["step"]), time.process_time()
    for number in range(1, 21):
        for kind in (CsvTracker, TensorBoard):
            kind(folder, ["train"], writers).rewind(last - 100 * number)
        writers.flush(600)
    print("cpu", (time.process_time() - began) / 20)


def _checkpoints(scale: int, released: bool = False) -> None:
    from ringleader.cluster.run import checkpoints
    from ringleader.cluster.run.folder import RunFolder
    from ringleader.cluster.run.scores import ScoreHistory

    (folder := RunFolder.at("run")).create()
    _train(1)
    model, history, every = folder.checkpoint(1), ScoreHistory({}), []
    manifest = checkpoints.verify(model)
    del manifest.values["validations"]
    for step in range(2, VALIDATIONS * scale + 1):
        scores = {"loss": 1 + math.sin(step)}
        history.add("loss", step, scores["loss"])
        every.append((step, scores))
        if not step % (VALIDATIONS // KEPT):
            values = manifest.values | ({"scores": every} if released else history.state())
            changes = {"step": step, "scores": scores, "permanent": True, "values": values}
            place = shutil.copytree(model, folder.checkpoint(step))
            checkpoints.seal(manifest.model_copy(update=changes), place)


def _save() -> None:
    times = _train(60)
    print("cpu", (times[-1] - times[10]) / len(times[11:]))


def _train(steps: int) -> list[float]:
    """The real loop on a lone rank, which validates and saves at each step. Returns CPU times."""
    from ringleader.cluster.guard.heartbeat import Heartbeat
    from ringleader.cluster.placement import Started
    from ringleader.cluster.run.folder import RunFolder
    from ringleader.configs.loader import load
    from ringleader.configs.units import Duration
    from ringleader.trainer.control.periodic import PeriodicAction
    from ringleader.trainer.distributed.world import Alone
    from ringleader.trainer.training import run_training
    from tests.rigs import numpy_training

    folder, times = RunFolder.at("run"), []
    length = max(folder.checkpoint_steps(), default=0) + steps
    settings = [
        f"train.length={length}",
        "checkpoint.every=1",
        "validate={metric: loss, mode: min}",
    ]
    validate = PeriodicAction("validate", Duration.parse(1))
    build = partial(
        numpy_training.build,
        more_actions={validate: lambda run: run.record_validation("validation", {"loss": 3.0})},
        in_step=lambda _: times.append(time.process_time()),
    )
    world = Alone(Heartbeat(), Started(0, 1, f"launch-{length}", False))
    run_training(load("quickstart", settings), folder, world, build)
    return times


def _runs(scale: int) -> None:
    for number in range(RUNS * scale):
        shutil.copytree(SAMPLE, f"run-{number}", ignore=shutil.ignore_patterns("tensorboard"))


if __name__ == "__main__":
    work = {"rows": _rows, "checkpoints": _checkpoints, "runs": _runs}
    work |= {"released": partial(_checkpoints, released=True), "rewind": _rewind, "save": _save}
    work[sys.argv[1]](*map(int, sys.argv[2:]))
