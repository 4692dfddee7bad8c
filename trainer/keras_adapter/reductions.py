"""Losses reduced as Keras would reduce them on the joined batch.

Gradients and logs are averaged by each rank's share of the examples. That suits a mean over
examples, so every other reduction is scaled to the value whose average is the joined batch's.
"""

import functools
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import keras
import tensorflow as tf

from ringleader.trainer.compat import keras_losses
from ringleader.trainer.compat.autograph import unconverted
from ringleader.trainer.keras_adapter.checks.coupling import coupling
from ringleader.trainer.keras_adapter.checks.graphs import is_from_batch, spoils_mean
from ringleader.trainer.keras_adapter.session import Session

# From what this rank has divided a loss by, to the sum of that over the ranks.
Total = Callable[[tf.Tensor], tf.Tensor]
Plain = Callable[..., Any]

_DEPENDS = "so training depends on the number of ranks"
_ADVICE = "have a keras.losses.Loss reduce one value for each example or token"


class Reductions:
    """Those of one run, or one trace, of a model's step."""

    def __init__(self, session: Session, model: keras.Model, batch: Any, total: Total) -> None:
        self._session = session
        self._model = model
        self._batch = batch
        self._total = total
        self._graph = _present_graph()
        self._calls: list[keras.Loss] = []  # one loss may call another
        self._means: set[str] = set()

    @contextmanager
    def joined(self) -> Iterator[None]:
        """A step may call any loss object, so Keras itself is changed for the length of it."""
        replacements: list[tuple[Any, str, Plain]] = [
            *((kind, "__call__", self._call) for kind in keras_losses.CALLED_LOSSES),
            *((each, keras_losses.REDUCE, self._reduce) for each in keras_losses.REDUCING_MODULES),
            (type(self._model), keras_losses.ADDED_LOSS, self._add),
            (tf.GradientTape, "gradient", self._differentiate),
        ]
        with ExitStack() as stack:
            for owner, name, replacement in replacements:
                stack.enter_context(_replaced(owner, name, replacement))
            yield

    def _call(self, call: Plain, loss: keras.Loss, /, *args: Any, **kwargs: Any) -> Any:
        self._calls.append(loss)
        try:
            return call(loss, *args, **kwargs)
        finally:
            self._calls.pop()

    def _reduce(self, reduce: Plain, values: Any, /, **how: Any) -> Any:
        own, reduction = reduce(values, **how), how.get("reduction")
        if not self._calls or reduction in (None, "none") or not isinstance(values, tf.Tensor):
            return own
        loss, weights, mask = self._calls[-1], how.get("sample_weight"), how.get("mask")
        if values.shape.rank == 0:  # the loss has reduced them itself
            if weights is not None or mask is not None:  # which hides it from the tape's check
                self._check(values)
            return own
        weighted = reduction == "mean_with_sample_weight" and weights is not None
        by_examples = not weighted and mask is None and keras_losses.is_built_in(loss)
        if reduction == "sum":
            own = self._join_sum(loss, own)
        elif not by_examples and self._is_in_reach(f"the loss {loss.name}"):
            divisor = _divisor(values, weights, mask, reduction) * tf.sign(self._share())
            own = self._scaled(own, tf.math.divide_no_nan(divisor, self._total(divisor)))
        if tf.is_symbolic_tensor(own):
            self._means.add(own.name)
        return own

    def _join_sum(self, loss: keras.Loss, own: tf.Tensor) -> tf.Tensor:
        if any(loss is compiled for compiled in keras.tree.flatten(self._model.loss)):
            return self._scaled(own) if self._is_in_reach(f"the loss {loss.name}") else own
        # The script's own code may go on to divide it by this rank's batch size.
        self._session.warn(
            f"the loss {loss.name} sums over one rank's batch, and the ranks are then averaged; "
            "for the sum over all of them, give it to compile, or multiply it by trainer.size()"
        )
        return own

    def _add(self, add: Plain, model: keras.Model, values: Any) -> Any:
        own = add(model, values)
        if self._may_have_rows(values) and self._is_in_reach("an added loss"):
            own = tf.where(self._has_rows(values), self._scaled(own), own)
        return own

    def _differentiate(
        self,
        differentiate: Plain,
        tape: tf.GradientTape,
        target: Any,
        sources: Any,
        output_gradients: Any = None,
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        """A tape sums a target that has not been reduced."""
        kinds = keras.Variable | tf.Variable
        trains = any(isinstance(source, kinds) for source in keras.tree.flatten(sources))
        if trains and output_gradients is None and isinstance(target, tf.Tensor):
            self._check_neighbours(target)
            if target.shape.rank == 0:
                self._check(target)
            elif self._may_have_rows(target) and self._is_in_reach("a loss that is not reduced"):
                ones = tf.ones_like(target)
                output_gradients = tf.where(self._has_rows(target), self._scaled(ones), ones)
        return differentiate(tape, target, sources, output_gradients, *args, **kwargs)

    def _check(self, loss: tf.Tensor) -> None:
        if tf.is_symbolic_tensor(loss) and (culprit := spoils_mean(loss, self._means)):
            self._session.warn(
                f"{self._model.name}'s loss is no mean over examples (see its operation "
                f"{culprit.name}) and each rank computes it from its own batch, {_DEPENDS}; "
                f"{_ADVICE}, or write a task with WholeBatch"
            )

    def _check_neighbours(self, loss: tf.Tensor) -> None:
        if tf.is_symbolic_tensor(loss) and (mixing := coupling(loss, self._batch, self._model)):
            self._session.warn(
                f"{self._model.name}'s loss mixes the examples of a batch (see its operation "
                f"{mixing}) and each rank has only its own, {_DEPENDS}; for a loss over the "
                "joined batch, write a task with WholeBatch"
            )

    def _is_in_reach(self, what: str) -> bool:
        """Another function's trace may be used by one rank alone, and a branch taken by one."""
        if _present_graph() is not self._graph:
            self._session.warn(
                f"{what} is computed in a tf.function, branch or loop inside the step, where ranks "
                "can only be weighed by their examples; for a mask or a sum, compute it outside"
            )
        return _present_graph() is self._graph

    def _may_have_rows(self, values: Any) -> bool:
        if not isinstance(values, tf.Tensor) or not values.shape.rank:
            return False
        return not tf.is_symbolic_tensor(values) or is_from_batch(values)

    def _has_rows(self, values: tf.Tensor) -> tf.Tensor:
        """As many for each example."""
        first = next(x for x in keras.tree.flatten(self._batch) if len(getattr(x, "shape", ())))
        return tf.shape(values)[0] % tf.cast(tf.shape(first)[0], tf.int32) == 0

    def _scaled(self, own: tf.Tensor, part: tf.Tensor | float = 1.0) -> tf.Tensor:
        """The value that adds `part` of `own` to the average over the ranks."""
        factor = tf.math.divide_no_nan(tf.cast(part, tf.float64), self._share())
        return own * tf.cast(factor, own.dtype)

    def _share(self) -> tf.Tensor:
        return self._session.averager.share.read_value()


def _divisor(values: tf.Tensor, weights: Any, mask: Any, reduction: str | None) -> tf.Tensor:
    """What Keras has divided the sum of the values by."""
    if reduction == "mean_with_sample_weight" and (weights is not None or mask is not None):
        merged = keras_losses.merged_weights(weights, mask, values.dtype)
        return tf.stop_gradient(tf.reduce_sum(tf.cast(merged, tf.float64)))
    count = tf.cast(tf.size(values, tf.int64), tf.float64)
    return count if mask is None else count * tf.reduce_mean(tf.cast(mask, tf.float64))


def _present_graph() -> tf.Graph | None:
    return None if tf.executing_eagerly() else tf.compat.v1.get_default_graph()


@contextmanager
def _replaced(owner: Any, name: str, replacement: Plain) -> Iterator[None]:
    """`replacement` is given what it replaces, and then its arguments."""
    plain, is_inherited = getattr(owner, name), name not in vars(owner)

    @functools.wraps(plain)
    def replaced(*args: Any, **kwargs: Any) -> Any:
        return replacement(plain, *args, **kwargs)

    setattr(owner, name, unconverted(replaced))
    try:
        yield
    finally:
        delattr(owner, name) if is_inherited else setattr(owner, name, plain)
