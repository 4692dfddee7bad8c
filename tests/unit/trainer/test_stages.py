"""A function that is cut into stages computes what it did whole, and the devices' checks."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from ringleader.configs.errors import UsageError
from ringleader.trainer.process.devices import check_devices, copied_ahead
from ringleader.trainer.step.stages import call_in_stages


def test_compiled_stages_give_the_same_gradients_and_change_state_once():
    model = keras.Sequential(
        [
            keras.Input((4,)),
            keras.layers.Dense(5, "tanh"),
            keras.layers.BatchNormalization(momentum=0.5),
            keras.layers.Dense(1),
        ]
    )
    calls, x = tf.Variable(0.0), tf.random.stateless_normal([6, 4], [1, 2])

    def gradients(x):
        calls.assign_add(1.0)
        with tf.GradientTape() as tape:
            y = model(x, training=True)
            loss = tf.reduce_sum(tf.cond(calls > 0, lambda: y**2 + y, lambda: y))
        return tape.gradient(loss, model.trainable_variables)

    @tf.function(autograph=False)
    def staged(x):
        traced = tf.function(gradients, autograph=False, jit_compile=True).get_concrete_function(x)
        return call_in_stages(traced, [x], [[5, 4], [3, 2], [1, 0]], True)

    before = model.get_weights()
    found, after = staged(x), model.get_weights()
    assert calls.numpy() == 1
    model.set_weights(before)
    for ours, plain in zip([*found, *after], [*gradients(x), *model.get_weights()], strict=True):
        np.testing.assert_allclose(ours, plain, rtol=1e-4, atol=1e-4)

    # The last layer's gradient must not wait for the stage that makes the first layer's.
    def calls_behind(tensor):
        waiting, seen = [tensor.op], set()
        while waiting:
            if (op := waiting.pop()) not in seen:
                seen.add(op)
                waiting += [t.op for t in op.inputs]
        return sum("PartitionedCall" in op.type for op in seen)

    outputs = staged.get_concrete_function(x).graph.outputs
    assert (calls_behind(outputs[4]), calls_behind(outputs[0])) == (1, 3)


@pytest.mark.parametrize(
    ("on_gpu", "for_gpus", "visible", "message"),
    [
        ([False], True, "0,1", "given GPU 0,1, but TensorFlow finds none"),
        ([True, False], True, "0", "rank 1 finds no GPU"),
        ([True, True], False, "0,1", "built for CPUs"),
        ([True], False, "0", None),
        ([False, False], False, "", None),
        ([False], False, "-1", None),
    ],
)
def test_a_job_that_would_run_slowly_is_refused(on_gpu, for_gpus, visible, message):
    warnings, environment = [], {"CUDA_VISIBLE_DEVICES": visible}
    if message:
        with pytest.raises(UsageError, match=message):
            check_devices(on_gpu, for_gpus, warnings.append, environment)
    else:
        check_devices(on_gpu, for_gpus, warnings.append, environment)
    assert not warnings


def test_batches_that_are_copied_ahead_keep_their_order_and_their_errors():
    def batches():
        for number in range(3):
            yield {"x": tf.constant([number]), "name": tf.constant(["a"])}
        raise KeyError("unreadable")

    copied = copied_ahead(batches(), "CPU:0")
    assert [int(next(copied)["x"][0]) for _ in range(3)] == [0, 1, 2]
    with pytest.raises(KeyError, match="unreadable"):
        next(copied)
