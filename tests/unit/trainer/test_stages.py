"""A function that is cut into stages computes what it did whole, and the devices' checks."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from ringleader.configs.errors import UsageError
from ringleader.trainer.compat import tf_internals
from ringleader.trainer.process.devices import check_devices, in_background
from ringleader.trainer.step.stages import Stages
from ringleader.trainer.step.xla import compiled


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
        return Stages(traced, [[5, 4], [3, 2], [1, 0]])(x)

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

    copied = in_background(batches(), "CPU:0")
    assert [int(next(copied)["x"][0]) for _ in range(3)] == [0, 1, 2]
    with pytest.raises(KeyError, match="unreadable"):
        next(copied)


def test_stages_store_no_more_than_the_convolutions_own_float16_results():
    layers, policy = keras.layers, {"dtype": "mixed_float16"}
    block = [layers.Conv2D, layers.BatchNormalization, layers.ReLU]
    arguments = [(16, 1), (), ()]
    stack = [kind(*x, **policy) for _ in range(6) for kind, x in zip(block, arguments, strict=True)]
    model = keras.Sequential([keras.Input((32, 32, 16)), *stack])

    def gradients(x):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(tf.cast(model(x, training=True), tf.float32) ** 2)
        return tape.gradient(loss, model.trainable_variables)

    spec = tf.TensorSpec([8, 32, 32, 16], tf.float16)
    traced = tf.function(gradients, autograph=False, jit_compile=True).get_concrete_function(spec)
    stages = Stages(traced, [[20, 21, 22, 23], list(range(20))])
    stored = sum(x.shape.num_elements() * x.dtype.size for x in stages.crossing)
    one = 8 * 32 * 32 * 16 * 2
    assert 5 * one < stored < 6.1 * one, "five results, and the gradient that flows back"


def test_text_is_worked_on_before_and_after_what_is_compiled():
    weight = tf.Variable(2.0)
    table = keras.layers.StringLookup(vocabulary=["a", "bb"])

    def function(batch):
        y = weight * batch["x"] * tf.cast(table(batch["name"]), tf.float32)
        weight.assign_add(1.0)
        return {"y": y, "said": batch["name"] + tf.strings.as_string(tf.cast(y, tf.int32))}

    batch = {
        "name": tf.constant(["bb", "a"]),
        "x": tf.constant([3.0, 5.0]),
        "id": tf.constant([""]),
    }
    staged = compiled("both", function, batch)
    found = staged(batch)
    assert found["said"].numpy().tolist() == [b"bb12", b"a10"] and weight == 3
    calls = [x for x in staged.graph.get_operations() if "PartitionedCall" in x.type]
    assert [x.get_attr("_XlaMustCompile") for x in calls] == [True]


def test_without_the_private_names_a_function_is_compiled_whole(monkeypatch):
    monkeypatch.setattr(tf_internals, "can_copy_functions", lambda graph: False)
    x = tf.constant(2.0)
    whole = compiled("whole", lambda x: [x * x, x + 1], x, milestones=lambda _: [[0], [1]])
    assert whole(x) == [4, 3]
