"""What makes a step count as completed, so that any rank can save it while the next one is stuck.

Weights and slots change only after the exchange. But the forward pass has by then moved batch-norm
statistics, and rank 0's are the model's. So rank 0's ride along with the gradients, and every rank
keeps them, from the end of one update to the end of the next.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial, reduce

import numpy as np
import tensorflow as tf

from ringleader.trainer.checkpoint.completed import CannotRescue, Completed, Overlay
from ringleader.trainer.compat.tf_internals import variable_aside
from ringleader.trainer.distributed.world import World
from ringleader.trainer.step import graphs
from ringleader.trainer.step.update.stage import UpdateStage

# More than this would slow the exchange: the larger of a size and a share of the gradients' bytes.
_FREE_BYTES, _FREE_SHARE = 1 << 18, 0.02
_HALF_MADE, _NONE_YET = -1, 0


class Commit:
    """`outgoing`, `overflowed` and `updating` are traced. `completed` is for another thread."""

    def __init__(self, update: UpdateStage, world: World) -> None:
        self.tolerated = 0  # how many steps that are not finite the attempt may skip
        self._update, self._state, self._world = update, update.state, world
        self._step = tf.Variable(_NONE_YET, dtype=tf.int64, trainable=False)
        self._skipped = tf.Variable(0, dtype=tf.int64, trainable=False)
        self._changed: set[str] | None = None
        self._riding: dict[tf.DType, list[str]] = {}  # by the type in which they travel
        self._arrived: dict[tf.DType, tf.Variable] = {}
        self._nothing: dict[tf.DType, tf.Variable] = {}  # what the other ranks send
        self._copies: dict[str, tf.Variable] = {}
        self._obstacle: str | None = None

    def expect(
        self, own: Sequence[tf.Variable], alike: Sequence[tf.Variable], gradient_bytes: int
    ) -> None:
        """A pass changes this rank's `own` variables, and others `alike`. The first call counts."""
        keys = [self._state.key(variable) for variable in own]
        changed = {*keys, *map(self._state.key, alike)}
        if self._changed is None:
            # A collective, since ranks with other shapes of batch may have traced other code.
            everyones = sorted(set().union(*self._world.all_gather(keys)))
            self._changed = changed.union(everyones)
            self._lay_out(everyones, self._changed, gradient_bytes)
        elif not changed <= self._changed:
            self._obstacle = "the variables that loss() assigns to differ from step to step"

    def outgoing(self) -> list[tf.Tensor]:
        """To be summed."""
        return [self._pack(dtype, keys) for dtype, keys in self._riding.items()]

    def overflowed(self, arrived: Sequence[tf.Tensor]) -> tf.Tensor:
        """Whether a statistic has ceased to be finite, as a variance may under a finite loss."""
        pairs = zip(self._arrived.values(), arrived, strict=True)
        floats = [(kept, new) for kept, new in pairs if new.dtype.is_floating]
        finite = tf.math.is_finite
        found = [tf.reduce_any(finite(kept) & ~finite(new)) for kept, new in floats]
        return reduce(tf.logical_or, found) if found else tf.constant(False)

    @contextmanager
    def updating(
        self,
        summed: Sequence[tf.Tensor],
        loss: tf.Tensor,
        arrived: Sequence[tf.Tensor],
        overflowed: tf.Tensor,
    ) -> Iterator[tuple[tf.Tensor, Callable[[tf.Tensor, tf.Tensor], None]]]:
        """The update must follow the loss that this gives, and then pass on its problem and step.

        The host learns of a problem a step late. So past the allowance, the loss given is NaN.
        """
        skipped, before = self._skipped.read_value(), self._step.read_value()
        with tf.control_dependencies([loss, *summed, *arrived]):
            begun = self._step.assign(_HALF_MADE, read_value=False)
        with tf.control_dependencies([begun]):
            gated = tf.where((skipped > self.tolerated) | overflowed, np.float32("nan"), loss)
        result: list[tf.Tensor] = []
        with graphs.recorded() as operations:
            yield gated, lambda *tensors: result.extend(tensors)
            problem, step = result
            counts = self._skipped.assign_add(tf.cast(problem, tf.int64)) <= self.tolerated
            for kept, value in zip(self._arrived.values(), arrived, strict=True):
                kept.assign(tf.where(problem, kept, value))
            for key, kept in self._copies.items():
                kept.assign(tf.where(counts, self._state.variables[key], kept))
        with tf.control_dependencies([x for x in operations if x.op_def.is_stateful]):
            self._step.assign(tf.where(counts, tf.cast(step, tf.int64), before))

    def renew(self) -> None:
        """Between steps, when this rank's variables have rank 0's values."""
        for dtype, keys in self._riding.items():
            self._arrived[dtype].assign(self._flat(dtype, keys))
        for key, kept in self._copies.items():
            kept.assign(self._state.variables[key])

    def completed(self) -> Completed | None:
        if self._obstacle:
            raise CannotRescue(self._obstacle)
        average = self._update.average
        swaps, step = average.swaps, int(self._step.numpy())
        if step == _HALF_MADE or swaps % 2:
            return None
        instead: dict[str, Callable[[], np.ndarray]] = {}
        for one, other in average.displaced(swaps):
            instead[self._state.key(one)] = partial(self._state.view, self._state.key(other))
        if step != _NONE_YET:
            instead |= {key: kept.numpy for key, kept in self._copies.items()}
            for dtype, keys in self._riding.items():
                unpacked = cache(partial(self._unpack, dtype))
                instead |= {key: partial(lambda f, key: f()[key], unpacked, key) for key in keys}
        return Completed(step, Overlay(self._state, instead), swaps)

    def _lay_out(self, own: list[str], changed: set[str], gradient_bytes: int) -> None:
        variables, after_step = self._state.variables, self._update.after_step
        levelled = after_step.uses([variables[key] for key in own]) if after_step else []
        # What the update changes too is the same on all ranks, and is kept as it is after that.
        updated = self._state.replicated.union(map(self._state.key, levelled))
        riding = [key for key in own if key not in updated]
        size = sum(variables[key].shape.num_elements() * 4 for key in riding)
        if size > max(_FREE_BYTES, _FREE_SHARE * gradient_bytes) or any(
            variables[key].dtype.is_complex for key in riding
        ):
            riding = []
            if self._world.rank:
                self._obstacle = "only rank 0 has the variables that loss() assigns to"
        for key in riding:
            self._riding.setdefault(_carrier(variables[key].dtype), []).append(key)
        scale = self._update.scale.variables if self._update.scale else []
        with tf.init_scope():
            for dtype, keys in self._riding.items():
                self._arrived[dtype] = variable_aside(self._flat(dtype, keys))
                # Adding -0.0 changes no number, whereas adding 0.0 would change -0.0. It is a
                # variable, since TensorFlow would fold the all-reduce of a constant away.
                nothing = np.full(self._arrived[dtype].shape, -0.0, dtype.as_numpy_dtype)
                self._nothing[dtype] = variable_aside(nothing)
            for key in sorted(changed.difference(riding).union(map(self._state.key, scale))):
                self._copies[key] = variable_aside(variables[key].value())

    def _pack(self, dtype: tf.DType, keys: list[str]) -> tf.Tensor:
        if self._world.rank == 0:
            return self._flat(dtype, keys)
        return self._nothing[dtype].value()

    def _flat(self, dtype: tf.DType, keys: list[str]) -> tf.Tensor:
        values = (tf.cast(self._state.variables[key].value(), dtype) for key in keys)
        return tf.concat([x if x.shape.rank == 1 else tf.reshape(x, [-1]) for x in values], 0)

    def _unpack(self, dtype: tf.DType) -> dict[str, np.ndarray]:
        layout, keys = self._state.layout(), self._riding[dtype]
        ends = np.cumsum([np.prod(layout[key][0], dtype=int) for key in keys])
        pieces = zip(keys, np.split(self._arrived[dtype].numpy(), ends[:-1]), strict=True)
        return {key: x.reshape(layout[key][0]).astype(layout[key][1]) for key, x in pieces}


def _carrier(dtype: tf.DType) -> tf.DType:
    """A type that Horovod sums, and that holds every value of this one."""
    if dtype.is_floating:
        return tf.float64 if dtype == tf.float64 else tf.float32
    return tf.int64
