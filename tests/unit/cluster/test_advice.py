"""Each sign of a Keras 2 spelling is what Keras 3 really says to one."""

import traceback

import numpy as np
import pytest

from ringleader.cluster.program.advice import with_advice

PREAMBLE = """
import tensorflow as tf
from tensorflow import keras
model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])
"""


def said_to(line):
    with pytest.raises(Exception) as caught:
        exec(PREAMBLE + line, {"x": np.ones((2, 1))})
    return with_advice("", "".join(traceback.format_exception_only(caught.value)))


@pytest.mark.parametrize(
    "line",
    [
        "keras.optimizers.legacy.SGD()",
        "keras.optimizers.Adam(lr=0.1)",
        "keras.optimizers.Adam().lr",
        "keras.optimizers.SGD().minimize",
        "keras.layers.experimental.preprocessing",
        "keras.mixed_precision.experimental",
        "import keras.backend as K; K.get_value",
        "from keras.engine import training",
        "from keras.utils.np_utils import to_categorical",
        "from keras.preprocessing.image import ImageDataGenerator",
        "model.fit_generator(x)",
        "model.fit(x, x, workers=4)",
        "tf.reshape(keras.Input((1,)), [-1])",
        "keras.callbacks.ModelCheckpoint('ckpt-{epoch}', save_weights_only=True)",
        "keras.callbacks.ModelCheckpoint('ckpt-{epoch}')",
        "model.save_weights('/nowhere/ckpt')",
        "model.save('/nowhere/model')",
        "model.save('/nowhere/model', save_format='tf')",
        "keras.models.load_model('/')",
    ],
)
def test_a_keras_2_spelling_is_known(line):
    assert "TF_USE_LEGACY_KERAS=1" in said_to(line)


@pytest.mark.parametrize("line", ["model.fitt()", "model(x.T)", "import torch_of_mine"])
def test_another_mistake_gets_no_such_advice(line):
    assert said_to(line) == ""
