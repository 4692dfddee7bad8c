"""The parts of a training run, wired together for the Task loop and for Keras's `fit` alike.

The parts hold the state. Every rank calls the same methods in the same order.
"""

import math
import os
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any

import numpy as np
import psutil

from ringleader.cluster.protocol import Exit
from ringleader.cluster.run.records import AttemptRecord
from ringleader.cluster.run.tables import Row
from ringleader.trainer.checkpoint.manager import CheckpointManager, StartingPoint
from ringleader.trainer.checkpoint.store import Saveable
from ringleader.trainer.claim import Claim
from ringleader.trainer.control.early_stopping import EarlyStopping
from ringleader.trainer.control.periodic import ActionSchedule, PeriodicAction
from ringleader.trainer.control.progress import TrainingProgress
from ringleader.trainer.control.stopping import StopVote
from ringleader.trainer.distributed.checks import non_finite_failure
from ringleader.trainer.distributed.world import World
from ringleader.trainer.step.report import Report
from ringleader.trainer.tracking.timing import Speedometer, Stragglers
from ringleader.trainer.tracking.tracker import Tracker
from ringleader.trainer.tracking.window import LogWindow


@dataclass(frozen=True)
class Controller:
    claim: Claim
    world: World
    state: Saveable
    broadcast: Callable[[list[Any]], None]  # gives every rank rank 0's values of these variables
    progress: TrainingProgress
    schedule: ActionSchedule
    stop: StopVote
    early_stopping: EarlyStopping
    checkpoints: CheckpointManager
    window: LogWindow
    speedometer: Speedometer
    stragglers: Stragglers
    trackers: Sequence[Tracker]
    unread: deque[Callable[[], Report]] = field(default_factory=deque)

    @property
    def fraction(self) -> Fraction | float:
        return self.progress.measure(self.claim.config.train.length)

    @property
    def finished(self) -> bool:
        return self.early_stopping.triggered or self.fraction >= 1

    def is_due(self, action: PeriodicAction) -> bool:
        return self.schedule.is_due(action, self.finished)

    def did(self, action: PeriodicAction) -> None:
        if self.checkpoints.has_this_step and self.is_due(action):  # which lists it as due
            self.checkpoints.request()
        self.schedule.did(action)

    def ballot(self) -> np.ndarray:
        """This rank's vote, and rank 0's clock, to be summed along with the next gradients."""
        clock = self.speedometer.stopwatch.elapsed if self.world.rank == 0 else 0.0
        return np.array([*self.stop.ballot(), clock])

    def count(self, ballots: np.ndarray) -> None:
        self.stop.count(ballots[:-1])
        self.progress.seconds = max(self.progress.seconds, float(ballots[-1]))

    def advance(self, steps: int, examples: int, input_seconds: float) -> None:
        """Count steps that have been started. `examples` is what all ranks took in them."""
        progress = self.progress
        progress.step = self.world.heartbeat.step = progress.step + steps
        progress.examples += examples
        self.speedometer.advance(progress.step, progress.examples, examples // steps)
        self.speedometer.spend(progress.step, input=input_seconds)
        self.read_reports()
        for tracker in self.trackers:
            tracker.progress(progress.step, min(float(self.fraction), 1.0))
        self._collect_save(wait=False)
        self.stop.check_deadline()

    def read_reports(self) -> None:
        """Those of the steps in `unread`, which may wait for the device."""
        while self.unread:
            report = self.unread.popleft()()
            if report.problem:  # on every rank
                self.claim.salvage()
                faults = self.world.all_gather(report.own_fault)
                raise non_finite_failure(report.problem, faults, report.step, skipped=True)
            self.count(report.votes)
            self.window.add(report.sums, report.latest)
            self.speedometer.spend(
                report.step, compute=report.compute_seconds, exchange=report.exchange_seconds
            )

    def log(self, scores: Row | None = None) -> None:
        """A row of the training log. `scores` are for a loop that keeps its own means."""
        self.read_reports()
        self.world.heartbeat.beat("writing the log")
        self._record_throughput()
        if (means := self.window.take()) or scores is not None:
            self.record("train", means | (scores or {}))

    def find_stragglers(self) -> None:
        """A collective, at most once a second."""
        busy = self.speedometer.busy(self.progress.seconds, self.world.rank, self.world.size)
        if busy is not None:
            for warning in self.stragglers.warnings(self.world.gather(busy)):
                self.claim.warn(warning)

    def record(self, split: str, scores: Row, best: bool = False) -> None:
        for tracker in self.trackers:
            tracker.log(split, self.progress.position(), scores, best)

    def record_validation(self, split: str, scores: Row) -> None:
        """The scores that decide the best checkpoints and early stopping."""
        self.record(split, scores, best=self.rank_step(scores))

    def rank_step(self, scores: Row) -> bool:
        """Place this step among those scored so far. Returns whether it is the best."""
        place = self.early_stopping.add(self.progress.step, scores)
        self.checkpoints.note_scores(scores, place)
        return place == 0

    @contextmanager
    def paused(self, purpose: str) -> Iterator[None]:
        """A collective: a block off the clock, in which every rank has rank 0's statistics too."""
        self.read_reports()
        self.world.heartbeat.beat(purpose, patient=True)
        with self.speedometer.stopwatch.paused(purpose):
            self.broadcast(self.state.unreplicated())
            yield
            self.world.barrier()  # no rank starts a step's short timeout while rank 0 is busy

    def save(self, more: Mapping[str, Any] | None = None) -> None:
        """A collective that starts a save. `more` joins the manifest's values."""
        self.read_reports()
        self.world.heartbeat.beat("saving", patient=True)
        values = self.schedule.state(self.finished) | self.window.state()
        values |= {"scores": list(self.early_stopping.history), **(more or {})}
        with self.speedometer.stopwatch.paused("saving"):
            self._collect_save(wait=True)
            self.checkpoints.save(values)
            self.world.barrier()  # no rank starts a step's short timeout while rank 0 copies

    def load_best(self) -> int:
        """A collective: the best checkpoint replaces the state. Returns its step."""
        self.world.heartbeat.beat("loading the best checkpoint", patient=True)
        self._collect_save(wait=True)
        if (step := self.checkpoints.load_best()) is None:
            self.claim.warn("no checkpoint has a score, so the test uses the last weights")
            return self.progress.step
        self.broadcast(list(self.state.variables.values()))
        return step

    def end(self, complete: bool, early: str | None = None) -> Exit:
        """A collective. `early`: why a complete run is short, if not by early stopping."""
        self.world.heartbeat.beat("finishing the last save", patient=True)
        how, reason = self.stop.how, self.stop.gather_reason()
        if complete:
            how = Exit.FINISHED
            reason = None if self.fraction >= 1 else early or self.early_stopping.reason
        self._record_throughput()
        self._collect_save(wait=True)
        for tracker in self.trackers:
            tracker.end(self.progress.step, how, reason)
        self.claim.release()
        return how

    def _record_throughput(self) -> None:
        if throughput := self.speedometer.throughput():
            for tracker in self.trackers:
                tracker.throughput(self.progress.step, throughput)

    def _collect_save(self, wait: bool) -> None:
        if manifest := self.checkpoints.collect(wait):
            for tracker in self.trackers:
                tracker.saved(manifest.step)


def begin_attempt(
    claim: Claim,
    start: StartingPoint,
    state: Saveable,
    broadcast: Callable[[list[Any]], None],
    actions: Iterable[PeriodicAction],
    epochs_at: Callable[[int], Fraction],
    facts: Mapping[str, Any],
    more_trackers: Sequence[Tracker] = (),
    lasting: Mapping[str, Any] | None = None,
) -> Controller:
    """A collective: every rank gets rank 0's state, and the trackers go back to the `start`.

    `facts` are fields of the attempt's record: at least hosts, threads and allreduce. `lasting`
    joins the values of every manifest.
    """
    world, config, owner, saved = claim.world, claim.config, claim.owner, start.manifest
    store, deadline = (owner.store, owner.deadline) if owner else (None, math.inf)
    step = world.heartbeat.step = saved.step
    progress = TrainingProgress(step, saved.position, saved.elapsed, epochs_at)
    controller = Controller(
        claim,
        world,
        state,
        broadcast,
        progress,
        ActionSchedule(actions, progress, saved.values, start.warm_started),
        StopVote(world, deadline),
        EarlyStopping(config.validation, saved.values.get("scores", ())),
        CheckpointManager(config.checkpoint, world, state, store, progress, start, lasting),
        LogWindow(saved.values),
        Speedometer(saved.elapsed),
        Stragglers(facts["hosts"]),
        claim.trackers(more_trackers),
    )
    broadcast(list(state.variables.values()))
    attempt = AttemptRecord(
        launch=world.launch,
        started=psutil.Process().create_time(),
        updated=time.time(),
        first_step=step,
        step=step,
        world_size=world.size,
        directory=os.getcwd(),
        slurm_job_id=os.environ.get("SLURM_JOB_ID"),
        **facts,
    )
    for tracker in controller.trackers:
        tracker.begin(attempt, start.resumed)
        tracker.rewind(step if start.resumed else -1)
    controller.stop.hold()
    world.heartbeat.at_work = True
    return controller
