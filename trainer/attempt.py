"""One attempt at a run: resume, which duties are due, best and patience, and stopping.

Every rank holds the same Attempt and reaches the same decisions, because each input to them is
either the step count or a value that the ranks exchanged: even the clock is rank 0's, sent with
the gradients. It knows nothing of tasks.
"""

import math
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from fractions import Fraction
from typing import Any

import numpy as np

from ringleader.cluster.protocol import Exit
from ringleader.cluster.run.records import Manifest
from ringleader.cluster.run.standing import out_of_patience, ranked
from ringleader.cluster.run.tables import Row
from ringleader.configs.errors import UsageError, suggestion
from ringleader.configs.schema import Config
from ringleader.configs.units import Duration
from ringleader.trainer.comm.replicas import broadcast
from ringleader.trainer.process.devices import uses_tf32
from ringleader.trainer.process.failures import RunFailure
from ringleader.trainer.process.runtime import Runtime
from ringleader.trainer.record.means import Means
from ringleader.trainer.record.pace import Pace
from ringleader.trainer.record.recorder import Recorder
from ringleader.trainer.state.variables import State
from ringleader.trainer.step.report import Report


class Attempt:
    def __init__(
        self,
        config: Config,
        runtime: Runtime,
        recorder: Recorder,
        state: State,
        examples: Mapping[str, int],
        warm_start: Callable[[], int] | None = None,
        epochs: Callable[[], Fraction] | None = None,
    ) -> None:
        """Resume from the newest checkpoint, if rank 0 finds one.

        If it finds none and the config has init_from, it calls `warm_start` for the first step.
        `epochs` tells how many are done, for a loop whose examples were not counted beforehand.
        """
        self.recorder = recorder
        self._config = config
        self._runtime = runtime
        self._world = world = runtime.world
        self._state = state
        batch_size = config.train.batch_size
        self._epochs = epochs or (lambda: Fraction(self.step * batch_size, examples["train"]))
        world.pulse.beat("restoring the state", patient=True)
        self.resumed: Manifest | None = world.broadcast(recorder.restore(state, examples))
        self._loaded = self.resumed is None and config.init_from is not None
        first: int = (
            world.broadcast(recorder.alone(warm_start)) if warm_start and self._loaded else 0
        )
        start = self.resumed or Manifest(step=first, position=first * batch_size, elapsed=0.0)
        self.step = world.pulse.step = start.step
        self.position = start.position
        self.due = {"save"} if self._loaded else set()
        self._undone = set(start.values.get("due", ()))
        self._clock = start.elapsed
        self._pace = Pace(runtime, recorder, start.elapsed)
        self._stopwatch = self._pace.stopwatch
        self._window = Means(start.values.get("window"))
        self._latest: dict[str, float] = dict(start.values.get("latest", {}))
        self._scores: list[tuple[int, Row]] = start.values.get("scores", [])
        self._step_scores, self._permanent = start.scores, start.permanent
        self._saved = self.resumed is not None
        self._stop = 0
        self._reports: deque[Callable[[], Report]] = deque()
        self._intervals: dict[str, tuple[Duration, int]] = {}
        self._at_end: set[str] = set()
        self._after_first_step: set[str] = set()
        self._last_done: dict[str, int] = dict(start.values.get("done", {}))

    def schedule(
        self,
        duty: str,
        every: Duration | None,
        at_end: bool = False,
        after_loading: bool = False,
        after_first_step: bool = False,
    ) -> None:
        """Have `duty` come due at these times. It stays due until `did`, across attempts too."""
        if every is not None:
            self._intervals[duty] = (every, self._count(every))
        if at_end:
            self._at_end.add(duty)
        if after_first_step:
            self._after_first_step.add(duty)
        if duty in self._undone or (after_loading and self._loaded):
            self.due.add(duty)

    def begin(self, xla: bool) -> None:
        """Give every rank rank 0's state, and open the record."""
        config, runtime = self._config, self._runtime
        self.schedule("log", config.log.every)
        self.schedule("save", config.checkpoint.every)
        self.schedule("keep", config.checkpoint.keep_every)
        broadcast(runtime.collectives, list(self._state.variables.values()))
        allreduce = runtime.collectives.describe(runtime.on_gpu)
        facts = {
            "hosts": runtime.hosts,
            "threads": runtime.threads,
            "device": "gpu" if runtime.on_gpu else "cpu",
            "xla": xla,
            "tf32": uses_tf32(),
            "allreduce": allreduce | {"compression": config.allreduce.compression},
            "versions": runtime.versions,
        }
        self.recorder.begin(self.step, self.resumed is not None, facts)
        is_mpi = allreduce["library"] not in ("", "NCCL")
        if is_mpi and allreduce["algorithm"] != config.allreduce.algorithm:
            self.recorder.warn(f"{allreduce['library']} chooses its own all-reduce algorithm")
        self._long_enough = self._count(config.train.length) >= 1
        self._impatient = out_of_patience(config.validation, self._scores)
        if self.done:
            self._call_last_duties()
        self.agree_to_stop()

    @property
    def done(self) -> bool:
        return self._long_enough or self._impatient

    @property
    def stopping(self) -> bool:
        return bool(self._stop)

    def votes(self) -> np.ndarray:
        """This rank's part of the control message that rides with the next gradients."""
        stop = self._world.pulse.stop
        clock = self._stopwatch.elapsed if self._world.rank == 0 else 0.0
        return np.array([stop == Exit.STOPPED, stop == Exit.INTERRUPTED, clock])

    def advance(
        self, report: Callable[[], Report], input_seconds: float, steps: int = 1, examples: int = 0
    ) -> None:
        """Count steps that have been started, and read the report of those before.

        `examples` is what all ranks took in these steps, if not train.batch_size in each.
        """
        self._stopwatch.start()
        examples = examples or steps * self._config.train.batch_size
        self.step = self._world.pulse.step = self.step + steps
        self.position += examples
        self._step_scores, self._permanent, self._saved = {}, False, False
        self._pace.advance(self.step, self.position, examples // steps)
        self._pace.spend(self.step, input=input_seconds)
        self.settle()
        self._reports.append(report)
        self.due |= self._after_first_step
        self._after_first_step = set()
        self.review()

    def review(self) -> None:
        """See what has come due, and whether the run is long enough."""
        for duty, (every, count) in self._intervals.items():
            if (now := self._count(every)) > count:
                self._intervals[duty] = (every, now)
                self.due.add(duty)
        fraction = self._measure(self._config.train.length)
        self._long_enough = fraction >= 1
        if self._long_enough:
            self._call_last_duties()
        self.recorder.progress(self.step, min(float(fraction), 1.0))

    def agree_to_stop(self) -> bool:
        """A vote of its own, for when no step carries one."""
        self._stop = max(self._stop, self._world.highest(self._world.pulse.stop))
        return self.stopping

    def log(self, scores: Row | None = None) -> None:
        """`scores` are for a loop that keeps its own means."""
        self.settle()
        self._world.pulse.beat("writing the log")
        self._pace.report(self._clock)
        self.record("train", self._window.result() | self._latest | (scores or {}))
        self._window = Means()
        self.did("log")

    @contextmanager
    def aside(self, purpose: str) -> Iterator[None]:
        """A block off the clock, in which every rank holds rank 0's model, statistics included."""
        self.settle()
        self._world.pulse.beat(purpose, patient=True)
        with self._stopwatch.paused(purpose):
            broadcast(self._runtime.collectives, self._state.unreplicated())
            yield
            self._world.highest(0)  # no rank starts a step's short timeout while rank 0 is busy

    def record(self, split: str, scores: Row, note: str = "") -> None:
        position = {
            "step": self.step,
            "epoch": round(float(self._epochs()), 6),
            "examples": self.position,
            "elapsed": round(self._clock, 3),
        }
        self.recorder.row(split, position, scores, note)

    def track(self, split: str, scores: Row) -> None:
        """Record the validation that decides the best checkpoints and early stopping."""
        rule = self._config.validation
        if rule.metric not in scores:
            raise UsageError(f"validate.metric: no such metric; {suggestion(rule.metric, scores)}")
        self._scores = [pair for pair in self._scores if pair[0] != self.step]
        self._scores.append((self.step, {rule.metric: scores[rule.metric]}))
        self._step_scores = scores
        leaders = [step for step, _ in ranked(rule, self._scores)]
        if self.step in leaders[: self._config.checkpoint.keep_best]:
            self.due.add("save")
        self._impatient = out_of_patience(rule, self._scores)
        self.record(split, scores, "  (best so far)" if leaders[:1] == [self.step] else "")

    def did(self, duty: str) -> None:
        if self._saved and duty in self.due:  # this step's checkpoint still lists it as due
            self.due.add("save")
        self.due.discard(duty)
        self._last_done[duty] = self.step

    def wind_up(self) -> None:
        """After early stopping, what is done at the last step is still to do."""
        if self.done:
            self._call_last_duties()
            if "log" in self.due:
                self.log()

    def save(self, more: Mapping[str, Any] | None = None) -> None:
        """Start a save, unless this step has one that is up to date. `more` joins its values."""
        self.settle()
        if self._saved and "save" not in self.due:
            return
        self._world.pulse.beat("saving", patient=True)
        self._permanent |= "keep" in self.due
        self.due -= {"save", "keep"}
        values: dict[str, Any] = {
            "due": sorted(self.due),
            "done": dict(self._last_done),
            "window": dict(self._window.sums),
            "latest": dict(self._latest),
            "scores": list(self._scores),
            **(more or {}),
        }
        manifest = Manifest(
            step=self.step,
            position=self.position,
            elapsed=self._clock,
            scores=self._step_scores,
            permanent=self._permanent,
            values=values,
        )
        with self._stopwatch.paused("saving"):
            self.recorder.save(self._state, manifest)
            self._world.highest(0)  # no rank starts a step's short timeout while rank 0 copies
        self._saved = True

    def use_best(self) -> int:
        """Replace the state by the best checkpoint's, for the final test. Returns its step."""
        self._world.pulse.beat("loading the best checkpoint", patient=True)
        step: int | None = self._world.broadcast(self.recorder.restore_best(self._state))
        broadcast(self._runtime.collectives, list(self._state.variables.values()))
        return self.step if step is None else step

    def end(self, complete: bool, early: str | None = None) -> Exit:
        """`early` is why a complete run fell short of its length, if not for lack of patience."""
        self._world.pulse.beat("finishing the last save", patient=True)
        pulse = self._world.pulse
        how = Exit.FINISHED if complete else Exit(self._stop)
        reasons = self._world.gather(pulse.stop_reason if pulse.stop == how else "")
        reason = None if complete else next(filter(None, reasons), None)
        if complete and not self._long_enough:
            patience = self._config.validation.patience
            reason = early or f"early stopping after {patience} validations without a new best"
        self._pace.report(self._clock)
        self.recorder.end(how, reason)
        return how

    def settle(self) -> None:
        """Read the reports that are outstanding, which may wait for the device."""
        while self._reports:
            report = self._reports.popleft()()
            if report.problem:
                self.recorder.salvage()
                faults = self._world.all_gather(report.own_fault)
                cause = f"{report.problem} is not finite on {sum(faults)} of {len(faults)} ranks"
                if not any(faults):
                    cause = f"{report.problem} is so large that its sum or norm is not finite"
                cause += "; the update was skipped, and no checkpoint holds it"
                rank = faults.index(True) if any(faults) else 0
                raise RunFailure("non_finite", cause, rank, report.step)
            on_purpose, interrupted, clock = report.votes
            asked = Exit.STOPPED if on_purpose else Exit.INTERRUPTED if interrupted else 0
            self._stop, self._clock = max(self._stop, asked), max(self._clock, float(clock))
            self._window.add(report.sums)
            self._latest |= report.latest
            self._pace.spend(
                report.step, compute=report.compute_seconds, exchange=report.exchange_seconds
            )

    def _call_last_duties(self) -> None:
        self.due |= {duty for duty in self._at_end if self._last_done.get(duty) != self.step}
        if self._window.sums or self._reports:
            self.due.add("log")

    def _count(self, duration: Duration) -> int:
        return math.floor(self._measure(duration))

    def _measure(self, duration: Duration) -> Fraction | float:
        """How many of these durations the run has behind it."""
        if duration.unit == "seconds":
            return self._clock / duration.amount
        return (self.step if duration.unit == "steps" else self._epochs()) / duration.amount
