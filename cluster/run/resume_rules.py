"""Where a run stands against a config: may it go on, is it complete, which step is its best."""

from fractions import Fraction

from ringleader.cluster.protocol import Exit
from ringleader.cluster.run import checkpoints
from ringleader.cluster.run.checkpoint_index import CheckpointIndex
from ringleader.cluster.run.folder import RunFolder
from ringleader.cluster.run.records import RunRecord
from ringleader.cluster.run.recovery import known_run
from ringleader.cluster.run.rescue import rescued_step
from ringleader.cluster.run.scores import ScoreHistory
from ringleader.configs.errors import UsageError
from ringleader.configs.identity import difference, mathematics
from ringleader.configs.schema import Config
from ringleader.configs.task_name import SCRIPT, TaskName


def refuse_changes(folder: RunFolder, what: str, changes: list[str]) -> None:
    if changes:
        shown = changes[:10] + ([f"and {len(changes) - 10} more"] if changes[10:] else [])
        raise UsageError(
            f"{folder.path} cannot be resumed, because its {what} changed:\n"
            + "".join(f"  {line}\n" for line in shown)
            + "Undo that, choose another --run-dir, or pass --fresh to set the old run aside."
        )


def refuse_other_mathematics(folder: RunFolder, config: Config) -> None:
    """A run that has saved nothing has nothing to protect, so it takes any config."""
    run = known_run(folder)
    if run is not None and (folder.checkpoint_steps() or rescued_step(folder) is not None):
        refuse_changes(folder, "mathematics", difference(run.mathematics, mathematics(config)))


def changed_source(folder: RunFolder, config: Config) -> list[str]:
    """A warning, if the task is not the one with which the run began."""
    run, task = RunRecord.read_if_whole(folder.record), TaskName.parse(config.task)
    digest = task.source_digest()
    if run is None or digest is None or run.task_sha256 in (None, digest):
        return []
    return [f"warning: {task.source()} has changed since this run began"]


def source_warning(folder: RunFolder, config: Config) -> str | None:
    return next((f"{text}; --fresh starts over" for text in changed_source(folder, config)), None)


def is_complete(folder: RunFolder, config: Config) -> bool:
    """Whether the run finished, and this config asks for no more."""
    run, index = RunRecord.read_if_whole(folder.record), CheckpointIndex(folder)
    if run is None or not run.attempts or config.task == SCRIPT:
        return False  # only a script itself knows how much it asks for
    last, newest = run.attempts[-1], index.newest().manifest
    if newest is None or last.exit != Exit.FINISHED or last.step != newest.step:
        return False
    per_epoch = Fraction(run.examples["train"], config.train.batch_size)
    long_enough = config.train.length.count(newest.step, newest.elapsed, per_epoch) >= 1
    over = long_enough or ScoreHistory(newest.values).out_of_patience(config.validation)
    return over and index.search([newest.step], checkpoints.verify).manifest is not None
