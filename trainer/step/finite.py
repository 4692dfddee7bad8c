"""Whether a rank's own share of a step is finite, which names the rank at fault."""

import tensorflow as tf

from ringleader.trainer.step.xla import specs_of
from ringleader.trainer.tracing import graph


def all_finite_unless(known: tf.Tensor, tensors: list[tf.Tensor]) -> tf.Tensor:
    """A tf.cond would be unfolded, and each step would visit the branch that it does not take."""
    skip, check = (
        graph(branch).get_concrete_function(specs_of(tensors))
        for branch in (lambda tensors: tf.constant(True), all_finite)
    )
    (result,) = tf.raw_ops.StatelessIf(
        cond=known, input=tensors, Tout=[tf.bool], then_branch=skip, else_branch=check
    )
    return tf.ensure_shape(result, [])


def all_finite(tensors: list[tf.Tensor]) -> tf.Tensor:
    floats = [tensor for tensor in tensors if tensor.dtype.is_floating]
    return tf.reduce_all([tf.reduce_all(tf.math.is_finite(tensor)) for tensor in floats])
