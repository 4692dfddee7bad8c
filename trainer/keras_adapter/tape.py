"""What a hand-written GradientTape loop needs. Every rank must make the same calls."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeVar

import keras
import tensorflow as tf

from ringleader.configs.errors import ApiError
from ringleader.trainer.compat.autograph import unconverted
from ringleader.trainer.keras_adapter.lockstep import Lockstep
from ringleader.trainer.keras_adapter.replication import broadcast_state, separate_seeds, state_of
from ringleader.trainer.keras_adapter.session import current
from ringleader.trainer.keras_adapter.sparse_gradient import with_arithmetic

Batch = TypeVar("Batch")


def broadcast(*objects: Any) -> None:
    """Give every rank rank 0's values of these models, optimizers, variables, or lists of them.

    Models must be built. Call it before the training loop, outside any tf.function.
    """
    session, named = current(), {str(number): item for number, item in enumerate(objects)}
    if not tf.executing_eagerly():
        raise ApiError("call trainer.broadcast before the loop, outside any tf.function")
    for item in keras.tree.flatten(objects):
        kinds = keras.Layer | keras.Optimizer | keras.Variable | tf.Module | tf.Variable
        if isinstance(item, keras.Layer) and not item.built:
            raise ApiError(
                f"trainer.broadcast: {item.name} has no weights yet; call it on one batch first"
            )
        if not isinstance(item, kinds):
            raise ApiError(
                f"trainer.broadcast needs a model, optimizer or variable, not {type(item).__name__}"
            )
    if session.world.size > 1:
        broadcast_state(session, state_of(named))
        separate_seeds(session, named)


@unconverted
def average_gradients(gradients: Sequence[Any], variables: Sequence[Any]) -> list[Any]:
    """Each variable's mean gradient over the ranks. None stays None, and sparse stays sparse.

    It works eagerly, or in a tf.function without `jit_compile`. Arithmetic such as `lr * gradient`
    works on a sparse result too.

    Keras's optimizers and gradient clipping square each embedding lookup before they add them up.
    So the ranks gather all lookups, and the traffic grows with the tokens of the global batch.
    Under `distribute`, SGD without a norm to clip, and gradient accumulation, exchange only the
    rows' sums. On GPUs the lookups are added exactly, so that the replicas keep the same bits.

    A lookup that is made once for the whole batch, as of positions, counts once. Eagerly, or in a
    nested tf.function, that is recognised only for the indices 0, 1, 2 and so on, and it never is
    in a table that examples also look up. Such a gradient has the right sum, but other squares.
    """
    gradients, variables = list(gradients), list(variables)
    if len(gradients) != len(variables):
        raise ApiError(
            f"trainer.average_gradients: {len(gradients)} gradients for {len(variables)} variables"
        )
    if current().measuring:
        from ringleader.trainer.keras_adapter.fit.timed import refuse_own_loop

        refuse_own_loop(current())
    with tf.init_scope():
        current().compare_once()
    return list(map(with_arithmetic, current().averager.gradients(gradients, variables)))


@unconverted
def average(value: Any) -> Any:
    """The mean over the ranks of a number or tensor, or of each in a list, tuple or dict."""
    tensors = [tf.convert_to_tensor(leaf) for leaf in keras.tree.flatten(value)]
    floats = [t if t.dtype.is_floating else tf.cast(t, tf.float32) for t in tensors]
    return keras.tree.pack_sequence_as(value, current().averager.values(floats))


def lockstep(batches: Iterable[Batch]) -> Iterator[Batch]:
    """Batches until every rank's have ended, with averages weighted by each rank's batch size.

    A rank that has run out gets its last batch again, at no weight. Without `lockstep`, all ranks
    have the same weight, and must take the same number of steps.
    """
    session = current()
    try:
        for batch in Lockstep(session, batches, training=True, shapes=set()):
            yield batch.local
    finally:
        session.averager.weigh(None)
