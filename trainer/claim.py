"""Taking a run folder, and finding where the run starts. Here it is decided that rank 0 writes."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import psutil

from ringleader.cluster.run import recovery, resume_rules
from ringleader.cluster.run.adoption import adopt
from ringleader.cluster.run.course import Course
from ringleader.cluster.run.folder import RunFolder
from ringleader.cluster.run.lease import Lease
from ringleader.cluster.run.ownership import refuse_foreign_results, table_names
from ringleader.cluster.run.records import Manifest, RunRecord
from ringleader.cluster.run.retention import Retention
from ringleader.cluster.run.saved_config import write_config
from ringleader.cluster.supervision import budget
from ringleader.configs.amendable import with_mathematics
from ringleader.configs.errors import UsageError
from ringleader.configs.identity import mathematics
from ringleader.configs.schema import Config
from ringleader.configs.task_name import SCRIPT
from ringleader.trainer.checkpoint.manager import StartingPoint
from ringleader.trainer.checkpoint.store import CheckpointStore, Saveable
from ringleader.trainer.control.stage import Stage
from ringleader.trainer.distributed.world import World
from ringleader.trainer.process.xla_cache import XlaCache
from ringleader.trainer.tracking import console
from ringleader.trainer.tracking.csv_tables import CsvTracker
from ringleader.trainer.tracking.run_record import RunRecorder
from ringleader.trainer.tracking.tracker import Tracker
from ringleader.trainer.tracking.writers import Writers


@dataclass(frozen=True)
class EarlierAttempts:
    """What all ranks must know of them before TensorFlow starts."""

    stage: Stage
    complete: bool = False
    tables: Sequence[str] = ()  # their names and this attempt's
    threads: int | None = None
    xla: bool | None = None


@dataclass(frozen=True)
class FolderOwner:
    """What rank 0 alone has. The other ranks never read the run's record, and never write it."""

    lease: Lease
    recorder: RunRecorder
    store: CheckpointStore
    writers: Writers
    deadline: float  # of the time budget
    start: Manifest | None = None  # the newest whole checkpoint's, if that has been looked for


@dataclass(frozen=True)
class Claim:
    """A rank's hold on the run. Whatever writes goes through it, and does nothing but on rank 0."""

    world: World
    folder: RunFolder
    config: Config  # with the amendments that are in force
    earlier: EarlierAttempts
    owner: FolderOwner | None
    xla_cache: XlaCache

    @property
    def writers(self) -> Writers:
        """Those of the other ranks are never given anything to write."""
        return self.owner.writers if self.owner else Writers()

    def examples_at(self, step: int) -> int:
        return self.earlier.stage.course.examples_at(step, self.config.train.batch_size)

    def on_rank_0(self, work: Callable[[], object]) -> None:
        if self.owner:
            work()

    def say(self, text: str) -> None:
        self.on_rank_0(lambda: console.say(text))

    def warn(self, text: str) -> None:
        self.say(f"warning: {text}")

    def trackers(self, more: Sequence[Tracker]) -> list[Tracker]:
        """run.json comes first, since it is the proof that the other files are this run's."""
        if not self.owner:
            return []
        tables = CsvTracker(self.folder, self.earlier.tables, self.owner.writers)
        announcer = console.Announcer(self.folder, self.config.allreduce.algorithm)
        shown = [] if self.config.task == SCRIPT else [console.ConsoleTracker()]  # Keras has a bar
        return [self.owner.recorder, tables, *more, announcer, *shown]

    def restore(
        self,
        state: Saveable,
        examples: Mapping[str, int],
        warm_start: Callable[[], int] | None = None,
    ) -> StartingPoint:
        """A collective: rank 0 loads the newest whole checkpoint into its state.

        With none, and init_from in the config, it calls `warm_start`, which returns the first step.
        """
        self.world.heartbeat.beat("restoring the state", patient=True)
        start = self._restore(self.owner, state, examples, warm_start) if self.owner else None
        return self.world.broadcast(start)

    def release(self, complete: bool = False) -> None:
        self.xla_cache.close(complete)
        if self.owner:
            self.owner.writers.close()
            self.owner.lease.release()

    def _restore(
        self,
        owner: FolderOwner,
        state: Saveable,
        examples: Mapping[str, int],
        warm_start: Callable[[], int] | None,
    ) -> StartingPoint:
        owner.store.reserve(state)
        if manifest := owner.start or recovery.newest_whole(self.folder, self.warn):
            owner.recorder.check_examples(examples)
            owner.store.load(manifest.step, state)
            start = StartingPoint(manifest, resumed=True)
        else:
            owner.recorder.define(examples)
            warm = self.config.init_from is not None
            step = warm_start() if warm and warm_start else 0
            position = step * self.config.train.batch_size
            start = StartingPoint(Manifest(step=step, position=position, elapsed=0.0), False, warm)
        Retention(self.folder, self.config).prune()
        return start


def claim_run(
    world: World,
    folder: RunFolder,
    config: Config,
    amend_at: int | None = None,
    reached: int | None = None,
) -> Claim:
    """A collective: rank 0 takes the folder, or refuses to.

    The config amends the run from the step `amend_at`. For `reached`, see `Stage.at`.
    """
    owner, own = _take(world, folder, config, amend_at, reached) if not world.rank else (None, None)
    earlier: EarlierAttempts = world.broadcast(own)
    config = with_mathematics(config, earlier.stage.course.latest)
    return Claim(world, folder, config, earlier, owner, XlaCache(folder, world))


def _take(
    world: World, folder: RunFolder, config: Config, amend_at: int | None, reached: int | None
) -> tuple[FolderOwner, EarlierAttempts]:
    refuse_foreign_results(folder, config)
    recovery.clear_lease(folder, console.warn)
    lease = Lease(folder, world.launch)
    if (rescued := adopt(folder, console.warn)) is not None:
        console.say(f"found the emergency checkpoint of step {rescued}")
    resume_rules.refuse_other_mathematics(folder, config, amend_at)
    if reached is None and (warning := resume_rules.source_warning(folder, config)):
        console.say(warning)
    run = recovery.mend_record(folder, config, console.warn)
    course, start = _course(folder, run, config, amend_at)
    stage = Stage.at(course, start, reached) if start else Stage(course)
    config = with_mathematics(config, course.begun)  # as config.yaml keeps it
    writers = Writers(lease.check, console.warn)
    recorder = RunRecorder(folder, config, run, writers, timesheet=world.heartbeat.booked)
    recorder.follow(course.amendments, stage.until)
    store = CheckpointStore(folder, config, lease.check, writers.flush)
    if resume_rules.is_complete(folder, config):
        owner = FolderOwner(lease, recorder, store, writers, math.inf)
        return owner, EarlierAttempts(stage, complete=True)
    if not folder.config.exists():
        write_config(folder, config)
    last, previous = run.attempts[-1] if run.attempts else None, lease.previous_owner
    if last and previous and previous.launch == last.launch:  # it died holding the lease
        # Both times are the file server's.
        last.updated += max(lease.previous_beat - folder.record.stat().st_mtime, 0)
        run.write(folder.record)
    started = psutil.Process().create_time()
    deadline = budget.deadline(folder, config.resources, world.launch, started)
    owner = FolderOwner(lease, recorder, store, writers, deadline, start)
    tables = table_names(config, run.examples)
    earlier = EarlierAttempts(stage, False, tables)
    if last and last.world_size == world.size and folder.checkpoint_steps():
        return owner, replace(earlier, threads=last.threads, xla=last.xla)
    return owner, earlier


def _course(
    folder: RunFolder, run: RunRecord, config: Config, amend_at: int | None
) -> tuple[Course, Manifest | None]:
    """An amended run's settings depend on its checkpoint, so that is found before it is built."""
    known = resume_rules.read_course(folder)
    amended = amend_at is not None or run.amendments or (known and known.amendments)
    start = recovery.newest_whole(folder, console.warn) if amended and known else None
    if start is None:
        if amend_at is not None:
            raise UsageError(f"{folder.path} has no checkpoint to amend")
        return Course(begun=mathematics(config)), None
    course = Course.of(run, start)
    if amend_at is not None:
        course = resume_rules.amended_by(folder, course, config, amend_at, start.step)
    return course, start
