"""What a `fit` holds besides weights and optimizers, and a resume must bring back."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from fractions import Fraction
from typing import Any, Literal

import keras
import numpy as np
import tensorflow as tf

from ringleader.cluster.run.json_record import restored_number
from ringleader.trainer.checkpoint.snapshot import MODEL
from ringleader.trainer.compat.keras_fit import COUNTERS, MonitorCallback
from ringleader.trainer.distributed.world import World
from ringleader.trainer.keras_adapter.fit.rank_state import RECURRENT, RankState, part
from ringleader.trainer.keras_adapter.fit.recurrent import RecurrentStates
from ringleader.trainer.keras_adapter.replication import state_of

# Checkpoints store it. "after a step" is a rescue's: the step's callbacks have yet to run.
Phase = Literal["after a step", "training", "validating", "between epochs"]
Counters = dict[str, dict[str, Any]]

_RATE = re.compile(r"optimizer/(.+)/learning_rate(?:_\d+)?")
_RATE_ADVICE = "a LearningRateScheduler changes it from the next epoch, and --fresh starts over"


class EpochPosition:
    def __init__(self, saved: Mapping[str, Any], expected_steps: int | None) -> None:
        self.epoch: int = saved["epoch"]  # how many are complete
        self.steps: int = saved.get("steps", 0)  # in the present one
        self.examples: int = saved.get("examples", 0)
        self._expected = expected_steps

    def epochs(self) -> Fraction:
        """It reaches a whole number only once the epoch's callbacks have run."""
        expected = self._expected or 1
        return Fraction(self.epoch * expected + min(self.steps, expected - 1), expected)

    def end_epoch(self, epoch: int) -> None:
        self.epoch, self._expected = epoch + 1, self.steps
        self.steps = self.examples = 0

    def state(self) -> dict[str, Any]:
        return {"epoch": self.epoch, "steps": self.steps, "examples": self.examples}


class FitState:
    def __init__(
        self, world: World, model: keras.Model, callbacks: Sequence[keras.callbacks.Callback]
    ) -> None:
        self.state = state_of({"model": model})
        self.recurrent = RecurrentStates(world, model, self.state)
        self._world = world
        self._model = model
        self.own = RankState(world, model)
        self._history = next(c for c in callbacks if isinstance(c, keras.callbacks.History))
        self._monitors: dict[str, keras.callbacks.Callback] = {}
        self._best_weights: dict[str, list[tf.Variable]] = {}
        self._in_epoch: tuple[Mapping[str, Any], list[tuple[tf.Variable, tf.Tensor]]] | None = None
        # As the script sets them now, and as it did when this `fit` first began.
        self._given_rates = self._first_rates = self._rates()
        seen: Counter[str] = Counter()
        for callback in callbacks:
            if isinstance(callback, MonitorCallback | keras.callbacks.SwapEMAWeights):
                kind = type(callback).__name__
                seen[kind] += 1
                self._watch(f"{kind}_{seen[kind]}", callback)

    @property
    def counts_batches(self) -> bool:
        """Whether a ModelCheckpoint, which only rank 0 has, changes from step to step."""
        return any(getattr(x, "save_freq", "epoch") != "epoch" for x in self._monitors.values())

    def counters(self) -> Counters:
        return {
            name: {key: _number(vars(monitor)[key]) for key in COUNTERS if key in vars(monitor)}
            for name, monitor in self._monitors.items()
        }

    def best_weights(self) -> dict[str, np.ndarray]:
        """Those that callbacks keep, by their keys in the state."""
        return {
            f"callbacks/{name}/{number}": value
            for name in self._best_weights
            for number, value in enumerate(self._monitors[name].best_weights or ())
        }

    def gather(self, phase: Phase) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """A collective: what is no tensor of the state, and rank 0's recurrent states."""
        by_rank, history = self._world.all_gather(self.own.read()), self._history.history.items()
        values = {
            "phase": phase,
            "history": {name: list(map(_plain, values)) for name, values in history},
            "epochs": list(self._history.epoch),
            "best_weights": [
                name for name in self._best_weights if self._monitors[name].best_weights is not None
            ],
            "first_rates": self._first_rates,
            "callbacks": self._world.broadcast(self.counters()),
        }
        return values | self.own.describe(by_rank, phase == "training"), recurrent_tensors(by_rank)

    def restore(self, saved: Mapping[str, Any]) -> str | None:
        """The state has been loaded already. Returns a warning, if something is lost."""
        self.own.restore_seeds(saved)
        lost = self.recurrent.restore(saved.get("recurrent"))
        self._first_rates = saved.get("first_rates", self._given_rates)
        history = saved["history"].items()
        self._history.history = {name: list(map(_number, values)) for name, values in history}
        self._history.epoch = list(saved["epochs"])
        self._restore_counters(saved["callbacks"])
        for name in self._best_weights.keys() & set(saved["best_weights"]):
            self._monitors[name].best_weights = [x.numpy() for x in self._best_weights[name]]
        if saved["phase"] != "between epochs":
            variables = [*self.state.variables.values(), *self.own.generators.states]
            self._in_epoch = saved, [(variable, variable.read_value()) for variable in variables]
        return lost

    def overridden_rates(self) -> Iterator[str]:
        """After `restore`, a line for each optimizer that has lost the script's learning rate."""
        for key, rate in self._rates().items():
            if rate != (given := self._given_rates[key]):
                optimizer = _RATE.sub(r"\1", key)
                whose = f" of {optimizer}" * (optimizer != "main")
                text = (
                    f"the learning rate{whose} is the checkpoint's {rate:.6g}, not the script's "
                    f"{given:.6g}"
                )
                # Otherwise a callback has moved it, and the script expects no less.
                edited = given != self._first_rates.get(key, given)
                yield f"warning: {text}; {_RATE_ADVICE}" if edited else text

    def reenter_epoch(self) -> None:
        """Keras begins an interrupted epoch anew. Undo what it and the callbacks have done then."""
        if self._in_epoch:
            (saved, values), self._in_epoch = self._in_epoch, None
            for variable, value in values:
                variable.assign(value)
            self.own.restore_metrics(saved)
            self._restore_counters(saved["callbacks"])

    def _restore_counters(self, saved: Counters) -> None:
        for name, monitor in self._monitors.items():
            for key, value in saved.get(name, {}).items():
                setattr(monitor, key, _number(value))

    def _rates(self) -> dict[str, float]:
        """A schedule has no variable, and stays the script's."""
        variables = self.state.variables.items()
        return {key: float(x.numpy()) for key, x in variables if _RATE.fullmatch(key)}

    def _watch(self, name: str, monitor: keras.callbacks.Callback) -> None:
        self._monitors[name] = monitor
        if getattr(monitor, "restore_best_weights", False):
            with tf.device("/cpu:0"):
                weights = self._model.get_weights()
                copies = [tf.Variable(np.zeros_like(w), trainable=False) for w in weights]
            self._best_weights[name] = copies
            for number, copy in enumerate(copies):
                self.state.add(f"callbacks/{name}/{number}", copy)


def recurrent_tensors(by_rank: Sequence[Mapping[str, np.ndarray]]) -> dict[str, np.ndarray]:
    """Rank 0's recurrent states, by their keys in the state."""
    return {MODEL + key: value for key, value in part(by_rank[0], RECURRENT).items()}


def _plain(value: Any) -> Any:
    return value if type(value) is float else np.asarray(value).tolist()


def _number(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else restored_number(value)
