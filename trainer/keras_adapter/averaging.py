"""Means over the ranks, each weighted by its share of the current step's examples."""

import sys
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any
from weakref import WeakValueDictionary

import keras
import tensorflow as tf

from ringleader.trainer.compat.autograph import unconverted
from ringleader.trainer.compat.keras_internals import optimized_variables
from ringleader.trainer.distributed.exchange import Exchange, Gradient
from ringleader.trainer.keras_adapter.sparse import Lookups, keep_updates_identical, only_adds
from ringleader.trainer.process.runtime import Runtime

_LARGE = 1 << 16  # elements, from which a pass over a gradient costs more than a branch

Own = Gradient | Lookups | None  # one rank's gradient, as it enters the exchange


@dataclass(frozen=True)
class DeferredUpdate:
    """A call of `optimizer.apply` that has yet to be made."""

    optimizer: keras.Optimizer
    gradients: list[Own]
    variables: list[Any]
    place: int  # how many operations its graph had at the time
    settings: list[Any]  # the optimizer's attributes at the time

    @property
    def is_outdated(self) -> bool:
        """Whether Python has since changed an attribute of the optimizer."""
        return list(map(id, self.settings)) != list(map(id, _settings(self.optimizer)))


class Averager:
    def __init__(self, runtime: Runtime, compression: str | None) -> None:
        self._collectives = runtime.collectives
        self._size = runtime.world.size
        self._for_gradients = Exchange(runtime.collectives, runtime.on_gpu, compression)
        self._for_values = Exchange(runtime.collectives, runtime.on_gpu, None)
        self._compresses = compression is not None
        self._weight = 1 / self._size
        with tf.init_scope():
            self.share = tf.Variable(self._weight, dtype=tf.float64, trainable=False)
        self._deferred: tuple[tf.Graph, list[DeferredUpdate]] | None = None
        self._averaged = False
        self.before_update: Callable[[Sequence[Any]], None] = lambda _: None  # given the means
        self._joined_rows: WeakValueDictionary[int, tf.Tensor] = WeakValueDictionary()
        if self._size > 1 and runtime.on_gpu:
            keep_updates_identical()

    @property
    def message_bytes(self) -> list[int]:
        """Of the dense gradients that were traced last. One rank has none."""
        return self._for_gradients.message_bytes

    def weigh(self, share: float | None) -> None:
        """None gives every rank the same weight."""
        weight = 1 / self._size if share is None else share
        if weight != self._weight:
            self._weight = weight
            self.share.assign(weight)

    def gradients(
        self, gradients: Sequence[Gradient | None], variables: Sequence[Any]
    ) -> list[Any]:
        """For any of Keras 3's optimizers. Keras 2's add up a row's slices themselves."""
        keras_2 = "tf_keras" in sys.modules and not any(
            isinstance(variable, keras.Variable) for variable in variables
        )
        return self.exchange(self._own(gradients, sum_slices=keras_2), variables)[0]

    def exchange(
        self, gradients: Sequence[Own], variables: Sequence[Any], riders: Sequence[tf.Tensor] = ()
    ) -> tuple[list[Any], list[tf.Tensor]]:
        """The means of the gradients, and the plain sums of the riders."""
        shapes = [tf.TensorShape(variable.shape) for variable in variables]
        apart = {n: each for n, each in enumerate(gradients) if self._stays_sparse(each)}
        summed: list[Any] = [None if n in apart else each for n, each in enumerate(gradients)]
        means, sums = self._mean(self._for_gradients, summed, shapes, riders)
        for n, each in apart.items():
            means[n] = self._join(each, shapes[n]) if isinstance(each, Lookups) else each
        return means, sums

    def can_add_up(self, gradients: Sequence[Own]) -> bool:
        """Narrower types have no room for a sum that is `size` times the mean."""
        present = (each for each in gradients if each is not None)
        plain = all(isinstance(each, tf.Tensor) and each.dtype == tf.float32 for each in present)
        return plain and not self._compresses

    def add_up(
        self, gradients: Sequence[Any], variables: Sequence[Any], riders: Sequence[tf.Tensor]
    ) -> tuple[list[Any], list[tf.Tensor]]:
        """As `exchange`, but `size` times the means, which with equal shares spares a pass."""
        share = self.share.read_value()
        equal, factor = share == 1 / self._size, share * self._size

        def term(own: tf.Tensor) -> tf.Tensor:
            if (own.shape.num_elements() or 0) < _LARGE:
                return _times(own, factor)
            return tf.cond(equal, lambda: own, lambda: _times(own, factor))

        shapes = [tf.TensorShape(variable.shape) for variable in variables]
        return self._sum(self._for_gradients, gradients, shapes, riders, term)

    def total(self, counts: tf.Tensor) -> tf.Tensor:
        """The plain sum over the ranks."""
        with self._collectives.named("total"):
            return tf.ensure_shape(self._collectives.sum_group([counts])[0], counts.shape)

    def values(self, tensors: Sequence[tf.Tensor]) -> list[Any]:
        return self._mean(self._for_values, tensors, [tensor.shape for tensor in tensors])[0]

    def sums(self, tensors: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        return self._mean(self._for_values, [], [], tensors)[1]

    def weighted(self, tensor: tf.Tensor) -> tf.Tensor:
        """This rank's term of a mean."""
        return _times(tensor, self.share.read_value())

    def hook(self, optimizer: keras.Optimizer) -> None:
        """Average what it is given, ahead of its clipping and its loss scale's finite check.

        The class stays as it is, so a saved model knows nothing of this.
        """
        if "apply" in vars(optimizer):
            return
        apply: Callable[..., Any] = optimizer.apply

        def averaged_apply(grads: Sequence[Any], trainable_variables: Any = None) -> Any:
            if self._averaged:  # by the optimizer that wraps this one
                return apply(grads, trainable_variables)
            given = None if trainable_variables is None else list(trainable_variables)
            variables = optimized_variables(optimizer) if given is None else given
            own = self._own(grads, sum_slices=only_adds(optimizer))
            if self._deferred and (graph := self._deferred[0]) is tf.compat.v1.get_default_graph():
                if not optimizer.built:
                    with keras.name_scope(optimizer.name, caller=optimizer):
                        optimizer.build(variables)
                own = list(map(_present_value, own))
                place, settings = len(graph.get_operations()), _settings(optimizer)
                update = DeferredUpdate(optimizer, own, variables, place, settings)
                return self._deferred[1].append(update)
            means, _ = self.exchange(own, variables)
            self.before_update(means)
            with self.already_averaged():
                return apply(means, given)

        object.__setattr__(optimizer, "apply", unconverted(averaged_apply))

    @contextmanager
    def already_averaged(self) -> Iterator[None]:
        self._averaged = True
        try:
            yield
        finally:
            self._averaged = False

    @contextmanager
    def noting(self, before_update: Callable[[Sequence[Any]], None]) -> Iterator[None]:
        outer, self.before_update = self.before_update, before_update
        try:
            yield
        finally:
            self.before_update = outer

    @contextmanager
    def deferring(self) -> Iterator[list[DeferredUpdate]]:
        """Hooked optimizers only note their calls in this block, but for those in nested graphs."""
        self._deferred = (tf.compat.v1.get_default_graph(), [])
        try:
            yield self._deferred[1]
        finally:
            self._deferred = None

    def _own(self, gradients: Sequence[Gradient | None], sum_slices: bool) -> list[Own]:
        if sum_slices or self._size == 1:
            return list(gradients)
        return [
            Lookups.of(each)
            if isinstance(each, tf.IndexedSlices) and not self._stays_sparse(each)
            else each
            for each in gradients
        ]

    def _stays_sparse(self, gradient: Own) -> bool:
        """A step that calls `average_gradients` hands its optimizer slices that are joined."""
        if isinstance(gradient, tf.IndexedSlices):
            return id(gradient.indices) in self._joined_rows
        return isinstance(gradient, Lookups)

    def _join(self, own: Lookups, shape: tf.TensorShape) -> tf.IndexedSlices:
        share = self.share.read_value()
        weighted = Lookups(_times(own.values, share), own.rows, own.places)
        with self._collectives.named(f"slices_{zlib.crc32(str(shape).encode())}"):
            joined = weighted.joined(self._collectives, shape, share > 0)
        self._joined_rows[id(joined.indices)] = joined.indices
        values = tf.cast(joined.values, own.values.dtype)
        return tf.IndexedSlices(values, joined.indices, joined.dense_shape)

    def _mean(
        self,
        exchange: Exchange,
        tensors: Sequence[Gradient | None],
        shapes: list[tf.TensorShape],
        riders: Sequence[tf.Tensor] = (),
    ) -> tuple[list[Any], list[tf.Tensor]]:
        share = self.share.read_value()
        return self._sum(exchange, tensors, shapes, riders, lambda own: _times(own, share))

    def _sum(
        self,
        exchange: Exchange,
        tensors: Sequence[Gradient | None],
        shapes: list[tf.TensorShape],
        riders: Sequence[tf.Tensor],
        term: Callable[[Gradient], Gradient],
    ) -> tuple[list[Any], list[tf.Tensor]]:
        present = {n: tensor for n, tensor in enumerate(tensors) if tensor is not None}
        if self._size == 1 or not (present or riders):
            return list(tensors), list(riders)
        shapes = [shapes[n] for n in present]
        sent = [*zip(shapes, present.values(), strict=True), *((x.shape, x) for x in riders)]
        layout = [(shape.as_list(), tensor.dtype.name) for shape, tensor in sent]
        terms = list(map(term, present.values()))
        with self._collectives.named(f"mean_{zlib.crc32(str(layout).encode())}"):
            summed, sums = exchange(terms, shapes, list(riders))
        means = dict(zip(present, summed, strict=True))
        cast = [None if t is None else tf.cast(means[n], t.dtype) for n, t in enumerate(tensors)]
        return cast, sums


def _present_value(gradient: Own) -> Own:
    """A step that accumulates gradients hands over variables, and then clears them."""
    is_variable = isinstance(gradient, tf.Variable | keras.Variable)
    return tf.convert_to_tensor(gradient) if is_variable else gradient


def _settings(optimizer: keras.Optimizer) -> list[Any]:
    inner = getattr(optimizer, "inner_optimizer", None)
    return [*vars(optimizer).values(), *([] if inner is None else _settings(inner))]


def _times(tensor: Gradient, share: tf.Tensor) -> Gradient:
    if isinstance(tensor, tf.IndexedSlices):
        return tf.IndexedSlices(_times(tensor.values, share), tensor.indices, tensor.dense_shape)
    if tensor.dtype.size < 4:  # Horovod refuses bfloat16
        tensor = tf.cast(tensor, tf.float32)
    return tf.math.multiply_no_nan(tensor, tf.cast(share, tensor.dtype))
