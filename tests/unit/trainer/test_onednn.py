import sys

from tests.rigs.product import ringleader, write_config

PROGRAM = """
from ringleader import trainer
trainer.init()
import keras, numpy as np, tensorflow as tf

image = np.random.default_rng(0).normal(size=(1, 9, 8, 4)).astype("float32")
down, up = keras.layers.Conv2D(16, 3), keras.layers.Conv2DTranspose(16, 3, strides=2)

@tf.function
def step(x):
    with tf.GradientTape() as tape:
        loss = tf.reduce_sum(up(middle := down(x)) ** 2)
    return middle, tape.gradient(loss, down.kernel)

found = step(tf.constant(image))[0]
windows = np.lib.stride_tricks.sliding_window_view(image, (3, 3), (1, 2))
expected = np.einsum("nyxchw,hwcf->nyxf", windows, down.kernel.numpy())
np.testing.assert_allclose(found, expected, atol=1e-5)
"""
TRACING_OFTEN = """
import sys
from ringleader.configs.loader import load
from ringleader.trainer.building.built_task import BuiltTask
from ringleader.trainer.tracing import graph

task = BuiltTask(load(sys.argv[1]), 0, 1, 1)
batch, objectives = task.first_batch(), task.update.objectives
for _ in range(50):
    traced = graph(lambda x: task.gradients(x, objectives, False).gradients)
    print(float(*traced(batch).values()))
"""


def test_a_batch_of_one_is_convolved_rightly_and_not_by_the_reference_kernel():
    variables = {"ONEDNN_VERBOSE": "1", "CUDA_VISIBLE_DEVICES": ""}
    said = ringleader("-c", PROGRAM, program=sys.executable, env=variables).expect(0).stdout
    assert ",convolution," in said
    assert ",convolution,ref:any,forward" not in said


def test_every_trace_of_an_accumulated_max_pool_has_the_true_gradient(tmp_path):
    """The loss equals the weight. The wrong kernel came in about a fifth of the traces."""
    train = {"batch_size": 4, "max_micro_batch": 2}
    config = write_config(tmp_path, "optimisation.py:TiedMaxima", train=train)
    variables = {"TF_ENABLE_ONEDNN_OPTS": "1", "CUDA_VISIBLE_DEVICES": ""}
    done = ringleader("-c", TRACING_OFTEN, config, program=sys.executable, env=variables)
    assert done.expect(0).stdout.split() == ["1.0"] * 50
