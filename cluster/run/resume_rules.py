"""Where a run stands against a config: may it go on, is it complete, which step is its best."""

import shlex
from collections.abc import Sequence
from fractions import Fraction
from pathlib import Path

from ringleader.cluster.protocol import Exit
from ringleader.cluster.run import checkpoints
from ringleader.cluster.run.checkpoint_index import CheckpointIndex
from ringleader.cluster.run.course import Course
from ringleader.cluster.run.folder import RunFolder
from ringleader.cluster.run.records import Manifest, RunRecord
from ringleader.cluster.run.recovery import known_run
from ringleader.cluster.run.rescue import rescued_step
from ringleader.cluster.run.saved_config import last_accepted, read_config
from ringleader.cluster.run.scores import ScoreHistory
from ringleader.configs.amendable import as_overrides, comparable, is_amendable, obstacles
from ringleader.configs.errors import UsageError
from ringleader.configs.identity import difference, mathematics
from ringleader.configs.schema import Config
from ringleader.configs.task_name import BUILT_IN, SCRIPT, TaskName, file_digest


def refuse_changes(folder: RunFolder, what: str, changes: list[str], offer: str = "") -> None:
    if changes:
        shown = changes[:10] + ([f"and {len(changes) - 10} more"] if changes[10:] else [])
        raise UsageError(
            f"{folder.path} cannot be resumed, because its {what} changed:\n"
            + "".join(f"  {line}\n" for line in shown)
            + "Undo that, choose another --run-dir, or pass --fresh to set the old run aside."
            + offer
        )


def read_course(folder: RunFolder) -> Course | None:
    """A run that has saved nothing has none, and nothing to protect."""
    run = known_run(folder)
    if run is None or not (folder.checkpoint_steps() or rescued_step(folder) is not None):
        return None
    return Course.of(run, CheckpointIndex(folder).newest().manifest)


def refuse_other_mathematics(
    folder: RunFolder, config: Config, amend_at: int | None = None
) -> None:
    """A config may have any mathematics that the run has had: it goes on with its amendments."""
    course, own = read_course(folder), mathematics(config)
    if course and own not in course.stages and (amend_at is None or obstacles(course.latest, own)):
        refuse_unless_latest(folder, course, config)


def refuse_unless_latest(
    folder: RunFolder, course: Course, config: Config, typed: Sequence[str] = ()
) -> None:
    """`typed` are further words for the command that it offers."""
    own, path, offer = mathematics(config), shlex.quote(str(folder.path)), ""
    if own == course.latest:
        return
    if config.task != SCRIPT:
        offer = f"\nA new run starts from its weights with init_from={path}"
        if not obstacles(course.latest, own):
            words = []
            for word in as_overrides(course.latest, own):
                words += ["--amend", word] if is_amendable(word) else [word]
            if (saved := read_config(folder).config) and saved.train.length != config.train.length:
                words.insert(0, f"train.length={config.train.length}")
            offer += (
                "\nTo continue this run with the change:\n"
                f"  ringleader resume {path} {shlex.join([*words, *typed])}"
            )
    refuse_changes(folder, "settings", difference(*comparable(course.latest, own)), offer)


def amended_by(folder: RunFolder, course: Course, config: Config, step: int, at: int) -> Course:
    """With a job's amendment from `step`, which a requeue brings again. The run is `at` a step."""
    if course.before(step + 1).latest == (own := mathematics(config)):
        return course
    if at > step or any(x.step > step for x in course.amendments):
        raise UsageError(
            f"this job amends {folder.path} at step {step}, but the run has gone on without that; "
            "use `ringleader resume` with --amend again"
        )
    return course.amended(step, own)


def unmade_amendment(folder: RunFolder, course: Course) -> str | None:
    """A warning, if the last job came to amend the run and has not."""
    config = last_accepted(folder)
    own = mathematics(config) if config else course.latest
    if own in course.stages or obstacles(course.latest, own):
        return None
    words = shlex.join(as_overrides(course.latest, own))
    return f"the run is not amended with {words}, since the job that asked for it has taken no step"


def changed_source(folder: RunFolder, config: Config) -> list[str]:
    """A warning for the task's file, and each of the user's that it imports, that was edited."""
    run, task = RunRecord.read_if_whole(folder.record), TaskName.parse(config.task)
    if run is None:
        return []
    known = {task.source(): run.task_sha256}
    for name, module in run.modules.items():
        known.setdefault(task.source_of_import(name) or Path(module.path), module.sha256)
    changed = [path for path, was in known.items() if was and file_digest(path) not in (None, was)]
    if changed and config.task in BUILT_IN:
        return [
            f"warning: the built-in task {config.task} has changed since this run began, as is "
            "usual after an upgrade of Ringleader; the run's checkpoints can still be used"
        ]
    return [f"warning: {path} has changed since this run began" for path in changed]


def source_warning(folder: RunFolder, config: Config) -> str | None:
    lines = changed_source(folder, config)
    advice = "" if config.task in BUILT_IN else "; --fresh starts over"
    return "\n".join(lines) + advice if lines else None


def has_no_step_left(run: RunRecord, config: Config, at: Manifest) -> bool:
    length = config.train.length
    done: dict[str, Fraction | float] = {"steps": at.step, "seconds": at.elapsed}
    if "train" in run.examples:
        done["epochs"] = Fraction(at.position, run.examples["train"])
    long_enough = done.get(length.unit, 0) >= length.amount
    return long_enough or ScoreHistory(at.values).ends_the_run(config.validation)


def what_continues(config: Config, at: Manifest | None) -> str:
    """The change that gives a finished run more steps."""
    history = ScoreHistory(at.values if at else {})
    if history.reached_target(config.validation):
        return "a harder validate.target"
    if history.out_of_patience(config.validation):
        return "a higher validate.patience"
    return "a longer train.length"


def is_complete(folder: RunFolder, config: Config) -> bool:
    """Whether the run finished, and this config asks for no more."""
    run, index = RunRecord.read_if_whole(folder.record), CheckpointIndex(folder)
    if run is None or not run.attempts or config.task == SCRIPT:
        return False  # only a script itself knows how much it asks for
    last, newest = run.attempts[-1], index.newest().manifest
    if newest is None or last.exit != Exit.FINISHED or last.step != newest.step:
        return False
    over = has_no_step_left(run, config, newest)
    return over and index.search([newest.step], checkpoints.verify).manifest is not None
