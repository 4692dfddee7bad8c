"""One attempt at a run: resume, which duties are due, best and patience, and stopping.

Every rank holds the same Attempt and reaches the same decisions, because each input to them is
either the step count or a value that the ranks exchanged: even the clock is rank 0's, sent with
the gradients. It knows nothing of tasks.
"""

import math
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from fractions import Fraction
from typing import Any

import numpy as np

from ringleader.cluster.protocol import Exit
from ringleader.cluster.records import Manifest
from ringleader.cluster.standing import out_of_patience, ranked
from ringleader.cluster.tables import Row
from ringleader.configs.errors import UsageError, suggestion
from ringleader.configs.schema import Config
from ringleader.configs.units import Duration
from ringleader.trainer.comm.replicas import broadcast
from ringleader.trainer.failures import RunFailure
from ringleader.trainer.record.means import Means
from ringleader.trainer.record.recorder import Recorder
from ringleader.trainer.record.timing import Stopwatch, Stragglers
from ringleader.trainer.runtime import Runtime
from ringleader.trainer.state.variables import State
from ringleader.trainer.step.report import Report

_STRAGGLER_SECONDS = 1.0


class Attempt:
    def __init__(
        self,
        config: Config,
        runtime: Runtime,
        recorder: Recorder,
        state: State,
        examples: Mapping[str, int],
    ) -> None:
        """Resume from the newest checkpoint, if rank 0 finds one."""
        self.recorder = recorder
        self._config = config
        self._runtime = runtime
        self._world = runtime.world
        self._state = state
        self._per_epoch = Fraction(examples["train"], config.train.batch_size)
        self._world.pulse.beat("restoring the state", patient=True)
        self.resumed: Manifest | None = self._world.broadcast(recorder.restore(state, examples))
        start = self.resumed or Manifest(step=0, position=0, elapsed=0.0)
        self.step = self._world.pulse.step = start.step
        self.position = start.position
        self.due: set[str] = set(start.values.get("due", ()))
        self._clock = start.elapsed
        self._stopwatch = Stopwatch(start.elapsed)
        self._window = Means(start.values.get("window"))
        self._latest: dict[str, float] = dict(start.values.get("latest", {}))
        self._scores: list[tuple[int, Row]] = start.values.get("scores", [])
        self._step_scores, self._permanent = start.scores, start.permanent
        self._saved = self.resumed is not None
        self._stop = 0
        self._reports: deque[Callable[[], Report]] = deque()
        self._intervals: dict[str, tuple[Duration, int]] = {}
        self._at_end = {"log"}
        self._stragglers = Stragglers()
        self._began = self._timed = self._compared = (self.step + 1, start.elapsed)
        self._busy = 0.0

    def schedule(self, duty: str, every: Duration | None, at_end: bool = False) -> None:
        """Have `duty` come due at this interval. It stays due until `did`, across attempts too."""
        if every is not None:
            self._intervals[duty] = (every, self._count(every))
        if at_end:
            self._at_end.add(duty)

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
            "allreduce": allreduce | {"compression": config.allreduce.compression},
            "versions": runtime.versions,
        }
        self.recorder.begin(self.resumed, facts)
        if allreduce["algorithm"] != config.allreduce.algorithm:
            self.recorder.warn(f"{allreduce['library']} chooses its own all-reduce algorithm")
        self._long_enough = self._count(config.train.length) >= 1
        self._impatient = out_of_patience(config.validation, self._scores)
        if self._long_enough and self._window.sums:
            self.due.add("log")
        if self._long_enough and not self._step_scores:
            self.due |= self._at_end - {"log"}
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

    def advance(self, report: Callable[[], Report], input_seconds: float) -> None:
        """Count a step that has been started, and read the report of the one before."""
        self._stopwatch.start()
        self.step = self._world.pulse.step = self.step + 1
        self.position += self._config.train.batch_size
        self._step_scores, self._permanent, self._saved = {}, False, False
        self._spend("input", input_seconds, self.step)
        self._settle()
        self._reports.append(report)
        for duty, (every, count) in self._intervals.items():
            if (now := self._count(every)) > count:
                self._intervals[duty] = (every, now)
                self.due.add(duty)
        length = self._config.train.length
        self._long_enough = self._count(length) >= 1
        if self._long_enough:
            self.due |= self._at_end
        if length.unit == "seconds":
            fraction = self._clock / length.amount
        else:
            fraction = self.step / math.ceil(length.in_steps(self._per_epoch))
        self.recorder.progress(self.step, min(float(fraction), 1.0))

    def agree_to_stop(self) -> bool:
        """A vote of its own, for when no step carries one."""
        self._stop = max(self._stop, self._world.highest(self._world.pulse.stop))
        return self.stopping

    def log(self) -> None:
        self._settle()
        self._world.pulse.beat("writing the log")
        self._time()
        self.record("train", self._window.result() | self._latest)
        self._window = Means()
        self.due.discard("log")

    def scoring(self) -> AbstractContextManager[None]:
        """The block in which the model is scored: with rank 0's statistics, off the clock."""
        self._settle()
        self._world.pulse.beat("preparing to score")
        broadcast(self._runtime.collectives, self._state.unreplicated())
        return self._stopwatch.paused("scoring")

    def record(self, split: str, scores: Row, note: str = "") -> None:
        position = {
            "step": self.step,
            "epoch": round(float(self.step / self._per_epoch), 6),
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
        self.due.discard(duty)
        if self._saved:  # this step's checkpoint still lists the duty
            self.due.add("save")

    def save(self) -> None:
        """Start a save, unless this step has one that is up to date."""
        self._settle()
        if self._saved and "save" not in self.due:
            return
        self._world.pulse.beat("saving", patient=True)
        self._permanent |= "keep" in self.due
        self.due -= {"save", "keep"}
        values: dict[str, Any] = {
            "due": sorted(self.due),
            "window": dict(self._window.sums),
            "latest": dict(self._latest),
            "scores": list(self._scores),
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

    def end(self, complete: bool) -> Exit:
        self._world.pulse.beat("finishing the last save", patient=True)
        pulse = self._world.pulse
        how = Exit.FINISHED if complete else Exit(self._stop)
        reasons = self._world.gather(pulse.stop_reason if pulse.stop == how else "")
        reason = None if complete else next(filter(None, reasons), None)
        if complete and not self._long_enough:
            patience = self._config.validation.patience
            reason = f"early stopping after {patience} validations without a new best"
        self._time()
        self.recorder.end(how, reason)
        return how

    def _count(self, duration: Duration) -> int:
        return duration.count(self.step, self._clock, self._per_epoch)

    def _settle(self) -> None:
        while self._reports:
            report = self._reports.popleft()()
            if report.problem:
                faults = self._world.all_gather(report.own_fault)
                cause = (
                    f"{report.problem} is not finite on {sum(faults)} of {len(faults)} ranks; the "
                    "update was skipped, and no checkpoint holds it"
                )
                rank = faults.index(True) if any(faults) else 0
                raise RunFailure("non_finite", cause, rank, report.step)
            on_purpose, interrupted, clock = report.votes
            asked = Exit.STOPPED if on_purpose else Exit.INTERRUPTED if interrupted else 0
            self._stop, self._clock = max(self._stop, asked), max(self._clock, float(clock))
            self._window.add(report.sums)
            self._latest |= report.latest
            self._spend("compute", report.compute_seconds, report.step)
            self._spend("exchange", report.exchange_seconds, report.step)

    def _spend(self, purpose: str, seconds: float, step: int) -> None:
        if step > self._began[0]:  # the first step compiles
            self._stopwatch.spent[purpose] += seconds

    def _time(self) -> None:
        now, spent = self._stopwatch.elapsed, self._stopwatch.spent
        steps, seconds = self.step - self._timed[0], now - self._timed[1]
        if steps > 0:
            self._timed = (self.step, now)
            per_second = steps * self._config.train.batch_size / seconds
            self.recorder.throughput(
                self.step, per_second, {"training": now - self._began[1], **spent}
            )
        steps = self.step - self._compared[0]
        if steps > 0 and self._clock - self._compared[1] > _STRAGGLER_SECONDS:
            busy = spent["input"] + spent["compute"]
            each = self._config.train.batch_size // self._world.size
            larger = self._world.rank < self._config.train.batch_size % self._world.size
            by_rank = self._world.gather((busy - self._busy) / steps * each / (each + larger))
            self._compared, self._busy = (self.step, self._clock), busy
            for warning in (
                self._stragglers.warnings(by_rank, self._runtime.hosts) if by_rank else ()
            ):
                self.recorder.warn(warning)
