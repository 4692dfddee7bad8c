"""Taking a run folder, and finding where the run starts. Here it is decided that rank 0 writes."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import psutil

from ringleader.cluster.run import recovery, resume_rules
from ringleader.cluster.run.adoption import adopt
from ringleader.cluster.run.folder import RunFolder
from ringleader.cluster.run.lease import Lease
from ringleader.cluster.run.ownership import refuse_foreign_results, table_names
from ringleader.cluster.run.records import Manifest
from ringleader.cluster.run.retention import Retention
from ringleader.cluster.run.saved_config import write_config
from ringleader.cluster.supervision import budget
from ringleader.configs.schema import Config
from ringleader.configs.task_name import SCRIPT
from ringleader.trainer.checkpoint.manager import StartingPoint
from ringleader.trainer.checkpoint.store import CheckpointStore, Saveable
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


@dataclass(frozen=True)
class Claim:
    """A rank's hold on the run. Whatever writes goes through it, and does nothing but on rank 0."""

    world: World
    folder: RunFolder
    config: Config
    earlier: EarlierAttempts
    owner: FolderOwner | None
    xla_cache: XlaCache

    @property
    def writers(self) -> Writers:
        """Those of the other ranks are never given anything to write."""
        return self.owner.writers if self.owner else Writers()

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
        if manifest := recovery.newest_whole(self.folder, self.warn):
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


def claim_run(world: World, folder: RunFolder, config: Config) -> Claim:
    """A collective: rank 0 takes the folder, or refuses to."""
    owner, earlier = _take(world, folder, config) if world.rank == 0 else (None, None)
    return Claim(world, folder, config, world.broadcast(earlier), owner, XlaCache(folder, world))


def _take(world: World, folder: RunFolder, config: Config) -> tuple[FolderOwner, EarlierAttempts]:
    refuse_foreign_results(folder, config)
    recovery.clear_lease(folder, console.warn)
    lease = Lease(folder, world.launch)
    if (rescued := adopt(folder, console.warn)) is not None:
        console.say(f"adopted step {rescued}, which a surviving rank had saved")
    resume_rules.refuse_other_mathematics(folder, config)
    if warning := resume_rules.source_warning(folder, config):
        console.say(warning)
    run = recovery.mend_record(folder, config, console.warn)
    writers = Writers(lease.check, console.warn)
    recorder = RunRecorder(folder, config, run, writers, timesheet=world.heartbeat.booked)
    store = CheckpointStore(folder, config, lease.check, writers.flush)
    if resume_rules.is_complete(folder, config):
        owner = FolderOwner(lease, recorder, store, writers, math.inf)
        return owner, EarlierAttempts(complete=True)
    if not folder.config.exists():
        write_config(folder, config)
    last, previous = run.attempts[-1] if run.attempts else None, lease.previous_owner
    if last and previous and previous.launch == last.launch:  # it died holding the lease
        # Both times are the file server's.
        last.updated += max(lease.previous_beat - folder.record.stat().st_mtime, 0)
        run.write(folder.record)
    started = psutil.Process().create_time()
    deadline = budget.deadline(folder, config.resources, world.launch, started)
    owner = FolderOwner(lease, recorder, store, writers, deadline)
    tables = table_names(config, run.examples)
    if last and last.world_size == world.size and folder.checkpoint_steps():
        return owner, EarlierAttempts(False, tables, last.threads, last.xla)
    return owner, EarlierAttempts(False, tables)
