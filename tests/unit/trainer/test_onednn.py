import sys

from tests.rigs.product import ringleader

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


def test_a_batch_of_one_is_convolved_rightly_and_not_by_the_reference_kernel():
    variables = {"ONEDNN_VERBOSE": "1", "CUDA_VISIBLE_DEVICES": ""}
    said = ringleader("-c", PROGRAM, program=sys.executable, env=variables).expect(0).stdout
    assert ",convolution," in said
    assert ",convolution,ref:any,forward" not in said
