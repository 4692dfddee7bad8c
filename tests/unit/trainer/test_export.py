"""Exporting tasks of unusual kinds, and refusing those whose export would not work."""

import sys

import keras
import numpy as np
import pytest
import tensorflow as tf

from ringleader.configs.errors import UsageError
from ringleader.configs.loader import load
from ringleader.trainer import Data, Output, Task
from ringleader.trainer.inference.export import export
from tests.rigs.saved_runs import make_run, save_checkpoint

X = np.arange(6, dtype="float32").reshape(3, 2)
KERNEL = np.array([[1], [-3]], "float32")


def dense():
    return keras.layers.Dense(1, use_bias=False)


class Plain(Task):
    def build(self):
        self.model = keras.Sequential([keras.Input((2,)), dense()])

    def data(self, split):
        return Data.from_arrays((X, X[:, 0])) if split == "test" else None

    def loss(self, batch, training):
        return Output(self.model(batch[0])[:, 0])


class Lazy(Plain):
    """Its models are built by their first call, and predict() calls only one."""

    def build(self):
        self.model, self.critic = keras.Sequential([dense()]), keras.Sequential([dense()])
        self.words = keras.layers.IntegerLookup(vocabulary=[4, 2])

    def loss(self, batch, training):
        return Output((self.model(batch[0]) + self.critic(batch[0]))[:, 0])

    def predict(self, batch):
        x, label = batch
        tf.square(label)
        word = self.words(tf.cast(x[:, :1], tf.int64))
        return self.model(x) + tf.cast(word * self.step, tf.float32)


class Normalised(Plain):
    def build(self):
        self.model = keras.Sequential([keras.Input((2,)), keras.layers.Normalization(), dense()])


class FixedSize(Plain):
    def predict(self, batch):
        return tf.reshape(self.model(batch[0]), [batch[0].shape[0]])


class InPython(Plain):
    def predict(self, batch):
        return tf.numpy_function(np.sort, [self.model(batch[0])], tf.float32)


class Forgetful(keras.layers.Layer):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def call(self, x):
        return x


class Unloadable(Plain):
    def build(self):
        self.model = keras.Sequential([keras.Input((2,)), dense(), Forgetful(sys)])


def exported(tmp_path, task, out="saved", model=None, split=None, more=()):
    run = make_run(tmp_path / "run", f"task={__name__}:{task}")
    save_checkpoint(run, 5, {"model/model/dense/kernel": KERNEL, **dict(more)})
    return export(load(run.config), run, "latest", tmp_path / out, split, model)


CRITIC = {"model/critic/dense/kernel": 2 * KERNEL}


def test_a_task_without_predict_exports_its_model(tmp_path):
    exported(tmp_path, "Plain")
    saved = tf.saved_model.load(tmp_path / "saved")
    np.testing.assert_allclose(saved.serve(X), X @ KERNEL)


def test_lookup_tables_and_the_step_go_along_and_the_label_is_not_asked_for(tmp_path):
    assert list(exported(tmp_path, "Lazy", more=CRITIC)["inputs"]) == ["input_0"]
    expected = X @ KERNEL + 5 * np.array([[0], [2], [1]])
    saved = tf.saved_model.load(tmp_path / "saved")
    np.testing.assert_allclose(saved.serve(X), expected)


def test_one_of_several_models_can_be_chosen(tmp_path):
    answer = exported(tmp_path, "Lazy", "critic.keras", "critic", more=CRITIC)
    assert answer["notes"] == ["only critic is exported, without model/dense/kernel"]
    model = keras.saving.load_model(tmp_path / "critic.keras")
    np.testing.assert_allclose(model(X), 2 * X @ KERNEL)


def test_a_normalization_layer_computes_with_the_loaded_statistics(tmp_path):
    values = {"mean": np.float32([1, 2]), "variance": np.float32([4, 4]), "count": np.array(0)}
    more = {f"model/model/normalization/{name}": value for name, value in values.items()}
    exported(tmp_path, "Normalised", more=more)
    expected = (X - [1, 2]) / 2 @ KERNEL
    saved = tf.saved_model.load(tmp_path / "saved")
    np.testing.assert_allclose(saved.serve(X), expected)


@pytest.mark.parametrize(
    ("task", "options", "message"),
    [
        ("FixedSize", {}, "cannot be traced for any batch size"),
        ("InPython", {}, "cannot hold Python code"),
        ("InPython", {"split": "other"}, "needs one example"),
        ("Unloadable", {"out": "a.keras"}, "needs get_config"),
        ("Lazy", {"out": "a.keras", "more": CRITIC}, "--model: model, critic"),
        ("Plain", {"model": "modle"}, "did you mean model"),
        ("Plain", {"more": CRITIC}, r"critic/dense/kernel: was \[2, 1\], now absent"),
    ],
)
def test_an_export_that_would_not_work_is_refused(tmp_path, task, options, message):
    with pytest.raises(UsageError, match=message):
        exported(tmp_path, task, **options)
