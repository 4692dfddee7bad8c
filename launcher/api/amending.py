"""The settings with which a resumed run goes on: its amendments, and perhaps one more."""

import json
import shlex
from collections.abc import Sequence
from fractions import Fraction
from pathlib import Path

from ringleader.cluster.run import checkpoints, recovery, resume_rules
from ringleader.cluster.run.checkpoint_index import CheckpointIndex
from ringleader.cluster.run.course import Course, describe
from ringleader.cluster.run.folder import RunFolder
from ringleader.cluster.run.records import Manifest
from ringleader.cluster.run.rescue import rescued_step
from ringleader.configs.amendable import as_overrides, changes, is_amendable, obstacles
from ringleader.configs.errors import UsageError
from ringleader.configs.identity import difference, mathematics
from ringleader.configs.init_from import InitFrom
from ringleader.configs.loader import load
from ringleader.configs.schema import Config
from ringleader.configs.task_name import SCRIPT
from ringleader.launcher.messages import tell
from ringleader.launcher.summary import program, short


class Amending:
    """It changes nothing. Rank 0 records an amendment once it has taken a step with it."""

    def __init__(
        self,
        folder: RunFolder,
        path: Path,
        overrides: Sequence[str],
        back_to: int | None,
        words: Sequence[str],
    ) -> None:
        """`path` is the run's config. Plain `overrides` must leave the mathematics alone.

        `words` are the overrides that were given with --amend.
        """
        self._words = words
        self._folder, self._path, self._typed, self._back_to = folder, path, overrides, back_to
        self._whole = self._course = resume_rules.read_course(folder)
        self.overrides = list(overrides)  # after those that spell the amendments which stand
        if whole := self._whole:
            self._course = course = whole if back_to is None else whole.before(back_to)
            if (saved := mathematics(load(path).config)) in whole.stages:
                self.overrides[:0] = as_overrides(saved, course.latest)
            free = [x for x in overrides if not (is_amendable(x) or x.startswith("train.length="))]
            typed = [*free, *self._options(words)]
            resume_rules.refuse_unless_latest(folder, course, self._config(), typed)

    def step(self) -> int | None:
        """The step from which the words amend the run. None if they change nothing."""
        if not (words := self._words):
            if self._whole and (text := resume_rules.unmade_amendment(self._folder, self._whole)):
                tell(f"warning: {text}; --amend makes it")
            return None
        before = self._config()
        if before.task == SCRIPT:
            raise UsageError(
                "only a task's run can be amended; a script sets its own hyperparameters"
            )
        config = self._config(*words)
        if self._course is None:
            raise UsageError(
                f"{self._folder.path} has no checkpoint to amend; it starts over with:\n"
                + self._resume(plain=words)
            )
        self._refuse_unamendable(before, config, words)
        was, now = mathematics(before), mathematics(config)
        if was == now:
            tell("note: the run has these settings already, so there is nothing to amend")
            return None
        start = self._start()
        if ahead := [x for x in self._course.listed() if x["step"] > start.step]:
            raise UsageError(
                f"the run is at step {start.step}, and has yet to reach its amendment "
                f"{describe(ahead[0])}. To give that up:\n"
                + self._resume(["--from", str(start.step)], words)
            )
        self._refuse_at(start, before, config, words)
        new = Course(begun=was).amended(start.step, now)
        tell(f"amending the run {describe(new.listed()[0])}")
        for name, objective in config.train.objectives.items():
            for part in ("optimizer", "schedule", "clip_norm"):
                changed = getattr(before.train, part) != getattr(config.train, part)
                if changed and getattr(objective, part):
                    tell(f"note: the objective {name} goes by its own {part}, and not train.{part}")
        return start.step

    def _refuse_unamendable(self, before: Config, config: Config, words: Sequence[str]) -> None:
        was, now = mathematics(before), mathematics(config)
        if keys := obstacles(was, now):
            one, other = ({key: x[key] for key in keys if key in x} for x in (was, now))
            whole = [
                f"{key} replaces train.optimizer whole, so give it the same name and options.\n"
                for key in keys
                if key.endswith(".optimizer") and key not in was
            ]
            raise UsageError(
                "only the learning rate, schedule, gradient clipping, weight decay and batch size "
                "can be amended, and not:\n"
                + "".join(f"  {line}\n" for line in difference(one, other))
                + "".join(whole)
                + self._new_run(config, words)
            )
        if free := [word for word in words if not is_amendable(word)]:
            raise UsageError(
                f"{free[0].partition('=')[0]} is nothing to amend; give it as a plain override:\n"
                + self._resume(free, [word for word in words if word not in free])
            )
        for key in now.keys() - was.keys() | changes(was, now).keys():
            if key.endswith(".optimizer.weight_decay") and now.get(key, 0) is None:
                raise UsageError(f"{key} needs a number; 0 turns the decay off")

    def _refuse_at(
        self, start: Manifest, before: Config, config: Config, words: Sequence[str]
    ) -> None:
        run = recovery.known_run(self._folder)
        if run and resume_rules.has_no_step_left(run, config, start):
            raise UsageError(
                f"the run ends at step {start.step}, so the amendment would apply to no step; add "
                f"{resume_rules.what_continues(config, start)}=..., or go back with --from STEP"
            )
        examples = run.examples.get("train") if run else None
        if examples and config.train.is_spent(start.step, Fraction(start.position, examples)):
            raise UsageError(
                f"the learning rate is 0 after the schedule's span of {config.train.schedule.span},"
                f" so the run would learn nothing from step {start.step} on; also amend "
                "train.schedule.span to a longer one, or train.schedule.name to constant"
            )
        draws = start.values.get("sampling", {}).get("draws", "")  # whose wording is frozen
        if " in the buckets " in draws and config.train.batch_size != before.train.batch_size:
            raise UsageError(
                "train.batch_size cannot be amended with Data.bucketed, whose order depends on "
                "it: examples would be skipped and repeated.\n" + self._new_run(config, words)
            )

    def _start(self) -> Manifest:
        """The checkpoint from which rank 0 will go on."""
        folder = self._folder
        if self._back_to is not None:
            return checkpoints.verify(folder.checkpoint(self._back_to))
        if (step := rescued_step(folder)) is not None:  # a dry run has not adopted it
            paths = (rescue.checkpoint(step) for rescue in folder.rescues())
            return checkpoints.verify(next(filter(Path.exists, paths)))
        found = CheckpointIndex(folder).newest(checkpoints.verify)
        if found.manifest is None:
            raise UsageError(recovery.none_whole(folder, found) or "its checkpoints are gone")
        return found.manifest

    def _config(self, *words: str) -> Config:
        return load(self._path, [*self.overrides, *words]).config

    def _options(self, amended: Sequence[str]) -> list[str]:
        back = [] if self._back_to is None else ["--from", str(self._back_to)]
        return [*back, *(x for word in amended for x in ("--amend", word))]

    def _resume(self, plain: Sequence[str] = (), amended: Sequence[str] = ()) -> str:
        words = [*self._typed, *plain, *self._options(amended)]
        return f"  {program('ringleader')} resume {short(self._folder.path)} {shlex.join(words)}"

    def _new_run(self, config: Config, words: Sequence[str]) -> str:
        source = [f"init_from={self._folder.path}"]
        if own := config.init_from:  # its patterns were for another source
            anew = InitFrom.model_validate({"path": str(self._folder.path), "freeze": own.freeze})
            source = [f"init_from={json.dumps(anew.model_dump())}"]
        if self._back_to is not None:
            source.append(f"init_from.checkpoint={self._back_to}")
        return (
            "A new run starts from this one's weights with:\n"
            f"  {program('ringleader')} run {short(self._path)} "
            + shlex.join([*self.overrides, *words, *source])
        )
