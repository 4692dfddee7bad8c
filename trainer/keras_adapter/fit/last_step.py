"""The moment of a `fit` that a rescue would save.

It is the end of the last step, before any callback. A resume runs those again, and a validation and
the epoch's callbacks if they follow, so it does not matter how far each rank had come with them.
The end of an epoch and a save are such moments too, since the ranks have then told each other all.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ringleader.trainer.checkpoint.completed import CannotRescue, Completed
from ringleader.trainer.controller import Controller
from ringleader.trainer.keras_adapter.fit.fit_state import Counters, FitState, recurrent_tensors
from ringleader.trainer.keras_adapter.fit.logs import Logs
from ringleader.trainer.keras_adapter.fit.rank_state import LOGS, SEEDS, part
from ringleader.trainer.keras_adapter.fit.rescue.commit import FitCommit, Kept
from ringleader.trainer.keras_adapter.fit.rescue.packing import Arrays
from ringleader.trainer.keras_adapter.fit.rescue.snapshot import Values
from ringleader.trainer.keras_adapter.fit.steps import Execution
from ringleader.trainer.keras_adapter.fit.unrestored import Unrestored
from ringleader.trainer.keras_adapter.lockstep import GlobalBatch


@dataclass(frozen=True)
class _Moment:
    step: int
    examples: int
    # The manifest's values, and the tensors that the snapshot lacks or that are not rank 0's.
    describe: Callable[[], tuple[dict[str, Any], Arrays]]


class LastStep:
    """`after_step` and `mark` are called under the controller's lock."""

    def __init__(
        self, controller: Controller, commit: FitCommit, state: FitState, unrestored: Unrestored
    ) -> None:
        self._run, self._world, self._commit = controller, controller.world, commit
        self._state, self._unrestored = state, unrestored
        self._counts_batches = self._world.broadcast(state.counts_batches)
        self._first_step = controller.progress.step
        self._moment: _Moment | None = None
        self._obstacle: str | None = None
        self._spoilt = False  # whether a step has followed the moment, and was not finite
        self._marked: dict[str, Any] = {}  # of which most stays true until the next mark
        self._best_weights = state.best_weights()
        self._counters: Counters = {}
        self._idle: list[Arrays] = []

    def begin(self, values: dict[str, Any]) -> None:
        self._marked = values

    def statistics(self) -> Arrays:
        """A collective, for a `mark`."""
        return self._commit.share_statistics()

    def mark(self, values: dict[str, Any], of_rank_0: Arrays) -> None:
        progress, snapshot = self._run.progress, self._commit.snapshot
        self._marked, self._best_weights = values, self._state.best_weights()
        snapshot.hold(snapshot.take())
        self._moment = _Moment(progress.step, progress.examples, lambda: (values, of_rank_0))

    def before_step(self, batch: GlobalBatch) -> None:
        """A collective, which has something to send only in rare steps and scripts."""
        self._counters, self._idle = self._state.counters(), []
        if self._counts_batches:
            self._counters = self._world.broadcast(self._counters)
        if not all(batch.by_rank):  # a rank without data undoes all but its draws after the step
            own = {} if batch.own else self._state.own.read()
            kept = {key: x for key, x in own.items() if not key.startswith(SEEDS)}
            self._idle = self._world.all_gather(kept)

    def after_step(
        self,
        execution: Execution,
        batch: GlobalBatch,
        position: Mapping[str, Any],
        kept: Kept | None,
        commit: FitCommit | None,
        sound: bool,
    ) -> None:
        """Before the step is counted. `commit` is that of the function which has run it."""
        if kept is None or commit is not self._commit:
            self._obstacle = "a callback has compiled the model again"
            self._commit.snapshot.drop()
            return
        self._spoilt = not sound
        if self._spoilt:
            return
        marked, counters, idle, arrived = self._marked, self._counters, self._idle, kept.arrived
        steps = execution.earlier_steps + execution.steps
        own_logs, means = execution.own_logs, execution.means

        def describe() -> tuple[dict[str, Any], Arrays]:
            of_rank_0, by_rank = self._commit.unpack(arrived)
            for own, undone in zip(by_rank, idle, strict=False):
                own |= undone
            # Logs that are no scalars are only known of this rank until the execution has ended.
            ended = execution.earlier_steps + execution.steps == steps and execution.gathered
            logs = ended or [own_logs | part(own, LOGS) for own in by_rank]
            values = marked | dict(position) | self._state.own.describe(by_rank, with_metrics=True)
            values |= {
                "phase": "after a step",
                "callbacks": marked["callbacks"] | counters,
                "unrestored": self._unrestored.after_step(marked["unrestored"], batch),
                "execution": {
                    "steps": steps,
                    "examples": list(batch.by_rank),
                    "logs": list(map(_numbers, logs)),
                    "means": None if means is None else _numbers(means),
                },
            }
            return values, of_rank_0 | recurrent_tensors(by_rank)

        progress = self._run.progress
        self._commit.snapshot.hold(kept.snapshot)
        self._moment = _Moment(progress.step + 1, progress.examples + batch.total, describe)

    def completed(self) -> Completed | None:
        """For another thread."""
        with self._run.lock:
            state, moment = self._state.state, self._moment
            if moment is None:  # a checkpoint has the step, if it is not 0
                return Completed(self._first_step, state)
            if obstacle := self._obstacle or self._commit.obstacle:
                raise CannotRescue(obstacle)
            if (held := self._commit.snapshot.read()) is None:
                if self._spoilt:
                    raise CannotRescue("an update that was not finite has replaced it")
                return None
            values, of_rank_0 = moment.describe()
            known = held | self._best_weights | of_rank_0
            for key in state.variables.keys() - known.keys():
                if not key.startswith("callbacks/"):
                    raise CannotRescue(f"{key} was made after the step had been compiled")
                known[key] = state.variables[key].read_value()
            unrestored = values["unrestored"] | self._unrestored.changed_callbacks()
            return Completed(
                moment.step,
                Values({key: known[key] for key in state.variables}, state.replicated),
                id(moment),
                {"fit": values | {"unrestored": unrestored}},
                moment.examples,
            )


def recall_logs(saved: Mapping[str, Any], execution: Execution, rank: int) -> None:
    """Make the execution one that has just made a rescued step."""
    place = rank % len(saved["logs"])
    execution.own_logs = _logs(saved["logs"][place])
    execution.own_examples = saved["examples"][place]
    execution.means = None if saved["means"] is None else _logs(saved["means"])


def _numbers(logs: Logs) -> dict[str, Any]:
    arrays = {name: np.asarray(value) for name, value in logs.items()}
    return {
        k: x.astype(np.float64).tolist() for k, x in arrays.items() if x.dtype.kind not in "OSU"
    }


def _logs(saved: Mapping[str, Any]) -> Logs:
    return {
        k: np.array(x, np.float64) if isinstance(x, list) else float(x) for k, x in saved.items()
    }
