"""Task: all that a user writes. docs/tasks.md is the guide."""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import tensorflow as tf
from pydantic import BaseModel, ConfigDict

from ringleader.trainer.data.dataset import Data


@dataclass(frozen=True)
class Output:
    """What a task computes for a batch. Every tensor has one value for each example."""

    loss: Any = None  # a tensor, (sums, counts), a WholeBatch, or a dict of such terms to add up
    metrics: Mapping[str, Any] = field(default_factory=dict)  # any of those three, or a WholeSet


class WholeBatch:
    """A loss that compares examples, such as InfoNCE: `compute(*tensors)` sees the global batch.

    Each tensor has one row for each example. `compute` is TensorFlow code that gets the rows of
    all ranks and micro-batches, in order, and returns a scalar. It may use any of the task's
    variables, and update those that are not trained.
    """

    def __init__(self, compute: Callable[..., Any], *tensors: Any) -> None:
        self.compute = compute
        self.tensors = tensors

    def __mul__(self, weight: Any) -> "WholeBatch":
        compute = self.compute
        return WholeBatch(lambda *rows: weight * compute(*rows), *self.tensors)

    __rmul__ = __mul__


class WholeSet:
    """A metric that is no mean, such as AUC: `compute(*arrays)` sees the whole split at once.

    Each tensor has one row for each example. `compute` gets them as NumPy arrays in the split's
    order, and returns a number or a dict of numbers. Training steps do not compute it.
    """

    def __init__(self, compute: Callable[..., Any], *tensors: Any) -> None:
        self.compute = compute
        self.tensors = tensors


@dataclass(frozen=True)
class Objective:
    """Loss terms, and the variables that one optimizer moves to lower their sum."""

    terms: Sequence[str] | None = None  # None: every term
    variables: Sequence[Any] | None = None  # variables, layers or models; None: all trainable


class _Optional:
    """A method of Task's that only `super()` finds, since a task may have other uses for its name.

    So `hasattr(self, "texts")` is false until the task sets it, and a mixin's is not hidden.
    """

    def __init__(self, method: Callable[..., Any]) -> None:
        self._method = method

    def __get__(self, task: "Task | None", owner: type) -> Any:
        name = self._method.__name__
        if task is not None:
            later = super(Task, task)
            if hasattr(later, name) or getattr(owner, name) is self._method:
                return getattr(later, name)
        return self._method.__get__(task, owner)


class Task:
    class Params(BaseModel):
        """A task's own settings, filled from `params:` in the config."""

        model_config = ConfigDict(extra="forbid", protected_namespaces=())

    params: Any
    paths: Mapping[str, Path]
    step: tf.Variable  # how many steps are complete
    run_dir: Path  # set after __init__, unless the task has its own

    def __init__(self, params: Any = None, paths: Mapping[str, Path] | None = None) -> None:
        self.params = self.Params() if params is None else params
        self.paths = {} if paths is None else paths
        self.step = tf.Variable(0, dtype=tf.int64, trainable=False)

    def build(self) -> None:
        """Make the models. Those kept as attributes, and variables too, are the saved state."""
        raise NotImplementedError

    def data(self, split: str) -> Data | None:
        """The "train", "validation", "test" or any other split; None if there is none."""
        raise NotImplementedError

    def loss(self, batch: Any, training: bool) -> Output:
        raise NotImplementedError

    def after_step(self) -> None:
        """Traced like `loss`, and run on every rank once after each update that was made."""

    def evaluate(self, batch: Any) -> Output:
        """Override this where scoring differs from the loss."""
        return self.loss(batch, False)

    def pictures(self, batch: Any) -> Mapping[str, tf.Tensor]:
        """Named images of shape (examples, height, width, 1 or 3), as uint8 or from 0 to 1."""
        return {}

    def histograms(self, batch: Any) -> Mapping[str, tf.Tensor]:
        """Named tensors whose values are shown as histograms, along with the pictures."""
        return {}

    @_Optional
    def texts(self, batch: Any) -> Mapping[str, Any]:
        """Names to a string, or to one for each example, shown like pictures. Plain Python."""
        return {}

    @_Optional
    def on_record(self, split: str, step: int, values: dict[str, float]) -> None:
        """Plain Python, on rank 0 only: a row of metrics/<split>.csv."""

    @_Optional
    def on_end(self, state: str) -> None:
        """Plain Python, on rank 0 only, after the last save: "finished" or "stopped"."""

    def predict(self, batch: Any) -> Any:
        """A tensor, or a dict of tensors, with one row for each example."""
        raise NotImplementedError

    def save_prediction(self, prediction: Any, path: Path) -> None:
        """Write one example's row of `predict` in your own format. `path` lacks a suffix."""
        raise NotImplementedError

    def objectives(self) -> Mapping[str, Objective]:
        return {"main": Objective()}


def defines(task: Task, method: str) -> bool:
    return getattr(type(task), method) is not getattr(Task, method)


def hook(task: Task, name: str) -> Callable[..., Any] | None:
    """The task's own `texts`, `on_record` or `on_end`, unless that name is something else."""
    method = _own_method(task, name)
    return method if method and _fits(method, name) else None


def misfit_hooks(task: Task) -> Iterator[str]:
    """A warning for each method that has a hook's name, and cannot take its arguments."""
    for name in ("texts", "on_record", "on_end"):
        if _own_method(task, name) and not hook(task, name):
            yield (
                f"{type(task).__name__}.{name} is not called by Ringleader, which would need "
                f"{name}({', '.join(_parameters(name))}); if it is your own, rename it"
            )


def _own_method(task: Task, name: str) -> Callable[..., Any] | None:
    holders = [task, *(each for each in type(task).__mro__ if each is not Task)]
    holder = next((each for each in holders if name in vars(each)), task)
    return getattr(task, name) if holder is not task and callable(vars(holder)[name]) else None


def _fits(method: Callable[..., Any], name: str) -> bool:
    try:
        inspect.signature(method).bind(*_parameters(name)[1:])
    except (TypeError, ValueError):
        return False
    return True


def _parameters(name: str) -> list[str]:
    return list(inspect.signature(getattr(Task, name)).parameters)
