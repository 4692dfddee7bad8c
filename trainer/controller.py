"""The parts of a training run, wired together for the Task loop and for Keras's `fit` alike.

The parts hold the state. Every rank calls the same methods in the same order. A rescue comes from a
second thread, and reads the parts under `lock`, which is never held during a collective.
"""

import copy
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import partial
from typing import Any

import numpy as np

from ringleader.cluster.protocol import Exit
from ringleader.cluster.run.adoption import discard_precautions
from ringleader.cluster.run.records import Manifest
from ringleader.cluster.run.tables import Row
from ringleader.trainer.checkpoint.manager import CheckpointManager
from ringleader.trainer.checkpoint.store import Saveable
from ringleader.trainer.claim import Claim
from ringleader.trainer.control.early_stopping import EarlyStopping
from ringleader.trainer.control.periodic import ActionSchedule, PeriodicAction
from ringleader.trainer.control.progress import TrainingProgress
from ringleader.trainer.control.stopping import Ballot, StopVote
from ringleader.trainer.control.tolerance import Tolerance
from ringleader.trainer.distributed.checks import non_finite_failure
from ringleader.trainer.distributed.world import World
from ringleader.trainer.step.report import Report
from ringleader.trainer.tracking.means import COUNTED
from ringleader.trainer.tracking.recent_rows import Entry, RecentRows
from ringleader.trainer.tracking.stragglers import Stragglers
from ringleader.trainer.tracking.timing import Speedometer, rate_column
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
    tolerance: Tolerance
    after_pause: list[Callable[[], None]] = field(default_factory=list)  # collectives
    lock: threading.RLock = field(default_factory=threading.RLock)
    gate: threading.Lock = field(default_factory=threading.Lock)  # no step starts while it is held
    _unread: deque[tuple[int, Callable[[], Report]]] = field(default_factory=deque)  # by step
    _rows: RecentRows = field(default_factory=RecentRows)

    @property
    def fraction(self) -> Fraction | float:
        return self.progress.measure(self.claim.config.train.length)

    @property
    def finished(self) -> bool:
        return self.early_stopping.triggered or self.fraction >= 1

    def is_due(self, action: PeriodicAction) -> bool:
        return self.schedule.is_due(action, self.finished)

    def did(self, action: PeriodicAction) -> None:
        with self.lock:
            if self.checkpoints.has_this_step and self.is_due(action):  # which lists it as due
                self.checkpoints.request()
            self.schedule.did(action)

    def ballot(self) -> np.ndarray:
        """This rank's vote, and rank 0's clock, to be summed along with the next gradients."""
        with self.gate:
            clock = self.speedometer.stopwatch.elapsed if self.world.rank == 0 else 0.0
        return np.array(Ballot(*self.stop.ballot())._replace(clock=clock))

    def count(self, ballots: np.ndarray) -> None:
        self.stop.count(ballots[:-1])
        self.progress.seconds = max(self.progress.seconds, float(ballots[-1]))

    def advance(
        self,
        steps: int,
        examples: int,
        input_seconds: float,
        report: Callable[[], Report] | None = None,
    ) -> None:
        """Count steps that have been started. `examples` is what all ranks took in them.

        Their `report` is read while the next step runs.
        """
        progress = self.progress
        with self.lock:
            progress.step = self.world.heartbeat.step = progress.step + steps
            progress.examples += examples
            if report:
                self._unread.append((progress.step, report))
        self.speedometer.advance(progress.step, progress.examples, examples // steps, input_seconds)
        self.read_reports(leave=1)
        for tracker in self.trackers:
            tracker.progress(progress.step, min(float(self.fraction), 1.0))
        self._collect_save(wait=False)
        self.stop.check_deadline()

    def read_reports(self, leave: int = 0) -> None:
        """Which may wait for the device. After a step that was not finite, a collective."""
        while len(self._unread) > leave:
            with self.world.heartbeat.waiting_for_others():
                report = self._unread[0][1]()
            with self.lock:
                goes_on = _take_in(report, self.window, self.tolerance)
                self._unread.popleft()
            if report.problem:  # on every rank
                faults = self.world.all_gather(report.own_fault)
                advice = self.tolerance.explain(report.step)
                if not goes_on:
                    raise non_finite_failure(report.problem, faults, report.step, True, advice)
            elif (name := self.claim.config.log.rate_of) and name in report.sums:
                total, _ = report.sums.get(COUNTED, report.sums[name])
                self.speedometer.count(report.step, name, float(total))
            self.count(report.votes)
            self.speedometer.spend(
                report.step, compute=report.compute_seconds, exchange=report.exchange_seconds
            )

    def log(self, scores: Row | None = None) -> None:
        """A row of the training log. `scores` are for a loop that keeps its own means."""
        self.read_reports()
        self.world.heartbeat.beat("writing the log")
        rates = self._record_throughput()
        with self.lock:
            if (means := self.window.take()) or scores is not None:
                self.record("train", means | (scores or {}) | rates)

    def find_stragglers(self) -> None:
        """A collective, at most once a second. It also warns of slow input."""
        busy = self.speedometer.busy(self.progress.seconds, self.world.rank, self.world.size)
        if busy is not None:
            waits = self.speedometer.input_wait
            by_rank = self.world.gather((busy, waits.reading()))
            slow = self.stragglers.warnings([own for own, _ in by_rank])
            for warning in (*slow, *waits.warnings([own for _, own in by_rank])):
                self.claim.warn(warning)

    def record(self, split: str, scores: Row, best: bool = False) -> None:
        self._log(Entry(split, self.progress.position(), scores, best))

    def record_validation(self, split: str, scores: Row) -> None:
        """The scores that decide the best checkpoints and early stopping."""
        self.record(split, scores, best=self.rank_step(scores))

    def rank_step(self, scores: Row) -> bool:
        """Place this step among those scored so far. Returns whether it is the best."""
        with self.lock:
            place = self.early_stopping.add(self.progress.step, scores, self.fraction >= 1)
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
            for work in self.after_pause:
                work()

    def save(self, more: Mapping[str, Any] | None = None) -> None:
        """A collective that starts a save. `more` joins the manifest's values."""
        self.read_reports()
        self.world.heartbeat.beat("saving", patient=True)
        values = self._values(self.progress, self.window, self.tolerance) | dict(more or {})
        with self.speedometer.stopwatch.paused("saving"):
            began = time.monotonic()
            self._collect_save(wait=True)
            self.world.barrier()  # now all know that the save before is on the disk
            self.checkpoints.save(values)
            # No rank starts a step's short timeout while rank 0 copies.
            self.checkpoints.note_pause(time.monotonic() - began)

    def manifest_at(
        self, step: int, examples: int | None, more: Mapping[str, Any]
    ) -> Manifest | None:
        """For a rescue, which holds the lock and changes nothing. None for a step not yet counted.

        Only steps that are stuck or not finite may have been counted after this one.
        """
        if (behind := self.progress.step - step) < 0:
            return None
        if examples is None:
            examples = self.progress.examples - behind * self.claim.config.train.batch_size
        at = replace(self.progress, step=step, examples=examples)
        window, tolerance = copy.deepcopy(self.window), copy.copy(self.tolerance)
        for report in (read() for number, read in self._unread if number <= step):
            _take_in(report, window, tolerance)
        values = self._values(at, window, tolerance) | self._rows.state(step) | dict(more)
        return self.checkpoints.manifest(at, values)

    def saved(self, step: int) -> None:
        for tracker in self.trackers:
            tracker.saved(step)

    def load_best(self) -> int:
        """A collective: the best checkpoint replaces the state. Returns its step."""
        self.world.heartbeat.beat("loading the best checkpoint", patient=True)
        self._finish_saving()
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
        self._finish_saving()
        self.claim.on_rank_0(partial(discard_precautions, self.claim.folder, self.world.launch))
        for tracker in reversed(self.trackers):  # run.json says that it is over only when it is
            tracker.end(self.progress.step, how, reason)
        self.claim.release(complete)
        return how

    def _record_throughput(self) -> Row:
        """Returns the columns of `log.rate_of`."""
        if not (throughput := self.speedometer.throughput()):
            return {}
        for tracker in self.trackers:
            tracker.throughput(self.progress.step, throughput)
        return {rate_column(name): rate for name, rate in throughput.rates.items()}

    def _finish_saving(self) -> None:
        with self.speedometer.stopwatch.paused("saving"):
            self._collect_save(wait=True)

    def _collect_save(self, wait: bool) -> None:
        if manifest := self.checkpoints.collect(wait):
            self.saved(manifest.step)

    def _log(self, entry: Entry) -> None:
        with self.lock:
            self._rows.append(entry)
        for tracker in self.trackers:
            tracker.log(*entry)

    def _values(
        self, at: TrainingProgress, window: LogWindow, tolerance: Tolerance
    ) -> dict[str, Any]:
        finished = self.early_stopping.triggered or at.measure(self.claim.config.train.length) >= 1
        values = self.schedule.state(finished, at) | window.state() | tolerance.state(at.step)
        return values | self.early_stopping.state()


def _take_in(report: Report, window: LogWindow, tolerance: Tolerance) -> bool:
    """Returns whether the run may go on."""
    if report.problem:
        return tolerance.may_skip(report.step, report.problem)
    window.add(report.sums, report.latest)
    return True
