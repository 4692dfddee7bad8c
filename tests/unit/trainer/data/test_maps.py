"""Keras's random layers in a map draw from the example's seed."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from ringleader.trainer import Data
from tests.fixtures.feeding import scored, trained_on

GREY = Data.from_arrays(np.full((8, 1, 1, 1), 128, "float32"))


def brighter(seed=None):
    return keras.layers.RandomBrightness(0.3, seed=seed)


def test_every_draw_differs_and_none_depends_on_the_ranks_or_on_a_resume(capsys):
    def data():
        one, other = brighter(), brighter()

        @tf.function
        def draw(image, _):
            in_a_loop = tf.map_fn(one, tf.stack([image, image]))
            plain = keras.random.uniform(image.shape)
            return tf.stack([one(image), one(image), other(image), plain, *tf.unstack(in_a_loop)])

        return GREY.map(draw).paired()

    whole = np.stack(trained_on(data(), steps=4, batch=4), 1)
    assert len(np.unique(whole)) == whole.size == 16 * 2 * 6
    resumed = np.stack(trained_on(data(), steps=2, batch=4, ranks=3, start=8), 1)
    np.testing.assert_array_equal(resumed, whole[8:])
    assert "warning" not in capsys.readouterr().err


def test_layers_with_one_seed_draw_alike():
    layers = brighter(5), brighter(5), brighter(6)
    image, mask, other = scored(GREY.map(lambda x, _: tuple(layer(x) for layer in layers)))
    np.testing.assert_array_equal(image, mask)
    assert len(np.unique([image, other])) == 16


@pytest.mark.parametrize("nested", [True, False])
def test_a_generator_out_of_reach_is_warned_of(capsys, nested):
    layer, generator = tf.function(brighter()), tf.random.Generator.from_seed(0)
    scored(GREY.map(lambda x, _: layer(x) if nested else generator.normal([])))
    assert capsys.readouterr().err.count("a map of the test data changes a variable") == 1


def test_mixing_a_lone_example_is_warned_of(capsys):
    mix = keras.layers.MixUp()
    scored(GREY.paired().map(lambda pair, _: mix(tf.stack(pair))[0]))
    assert "warning" not in capsys.readouterr().err
    scored(GREY.map(lambda image, _: mix(image)))
    assert "MixUp has no other to mix it with" in capsys.readouterr().err
