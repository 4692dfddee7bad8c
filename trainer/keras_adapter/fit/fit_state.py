"""What a `fit` holds besides weights and optimizers, and a resume must bring back."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from fractions import Fraction
from typing import Any, Literal

import keras
import numpy as np
import tensorflow as tf

from ringleader.trainer.checkpoint.naming import Inventory
from ringleader.trainer.compat.keras_fit import COUNTERS, MonitorCallback
from ringleader.trainer.distributed.world import World
from ringleader.trainer.keras_adapter.fit.metrics import merge_metrics, split_metrics
from ringleader.trainer.keras_adapter.fit.recurrent import RecurrentStates
from ringleader.trainer.keras_adapter.replication import state_of
from ringleader.trainer.step.seeds import Generators

Phase = Literal["training", "validating", "between epochs"]  # checkpoints store it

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
        return self.epoch + Fraction(min(self.steps, expected - 1), expected)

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
        self._generators = Generators(Inventory.of({"model": model}))
        self._history = next(c for c in callbacks if isinstance(c, keras.callbacks.History))
        self._monitors: dict[str, MonitorCallback] = {}
        self._best_weights: dict[str, list[tf.Variable]] = {}
        self._in_epoch: tuple[list[Any], dict[str, np.ndarray]] | None = None
        # As the script sets them now, and as it did when this `fit` first began.
        self._given_rates = self._first_rates = self._rates()
        seen: Counter[str] = Counter()
        for callback in callbacks:
            if isinstance(callback, MonitorCallback):
                kind = type(callback).__name__
                seen[kind] += 1
                self._watch(f"{kind}_{seen[kind]}", callback)

    def gather(self, phase: Phase) -> dict[str, Any]:
        """A collective. Brings the state up to date, and returns the rest as JSON's types."""
        kept = []
        for name, variables in self._best_weights.items():
            if (weights := self._monitors[name].best_weights) is not None:
                kept.append(name)
                for variable, value in zip(variables, weights, strict=True):
                    variable.assign(value)
        metrics = merge_metrics(self._world, self._model) if phase == "training" else []
        history = self._history.history.items()
        return {
            "phase": phase,
            "seeds": self._world.gather(self._generators.read()),
            "recurrent": self.recurrent.gather(),
            "metrics": [total.tolist() for total in metrics],
            "history": {name: [np.asarray(x).tolist() for x in values] for name, values in history},
            "epochs": list(self._history.epoch),
            "best_weights": kept,
            "first_rates": self._first_rates,
            "callbacks": {
                name: {key: _number(vars(monitor)[key]) for key in COUNTERS if key in vars(monitor)}
                for name, monitor in self._monitors.items()
            },
        }

    def restore(self, saved: Mapping[str, Any]) -> None:
        """The state has been loaded already."""
        if len(saved["seeds"]) == self._world.size:
            self._generators.assign(saved["seeds"][self._world.rank])
        self._first_rates = saved.get("first_rates", self._given_rates)
        history = saved["history"].items()
        self._history.history = {name: list(map(_number, values)) for name, values in history}
        self._history.epoch = list(saved["epochs"])
        for name, monitor in self._monitors.items():
            for key, value in saved["callbacks"].get(name, {}).items():
                setattr(monitor, key, _number(value))
            if name in saved["best_weights"] and name in self._best_weights:
                monitor.best_weights = [variable.numpy() for variable in self._best_weights[name]]
        if saved["phase"] != "between epochs":
            variables = self.state.variables.items()
            rates = {key: v.numpy() for key, v in variables if "/learning_rate" in key}
            self._in_epoch = (saved["metrics"], rates)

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
        """Keras begins an interrupted epoch anew, which resets metrics and runs schedules again."""
        if self._in_epoch:
            (metrics, rates), self._in_epoch = self._in_epoch, None
            split_metrics(self._world, self._model, metrics)
            self.state.assign(rates.items())

    def _rates(self) -> dict[str, float]:
        """A schedule has no variable, and stays the script's."""
        variables = self.state.variables.items()
        return {key: float(x.numpy()) for key, x in variables if _RATE.fullmatch(key)}

    def _watch(self, name: str, monitor: MonitorCallback) -> None:
        self._monitors[name] = monitor
        if getattr(monitor, "restore_best_weights", False):
            with tf.device("/cpu:0"):
                weights = self._model.get_weights()
                copies = [tf.Variable(np.zeros_like(w), trainable=False) for w in weights]
            self._best_weights[name] = copies
            for number, copy in enumerate(copies):
                self.state.add(f"callbacks/{name}/{number}", copy)


def _number(value: Any) -> Any:
    """A manifest spells NaN and the infinities as text."""
    if value in ("NaN", "Infinity", "-Infinity"):
        return float(value)
    return value.item() if isinstance(value, np.generic) else value
