"""What train.freeze and train.no_decay refuse, and that freezing leaves a model as it found it."""

import keras
import pytest
import tensorflow as tf

from ringleader.configs.errors import UsageError
from ringleader.configs.loader import load
from ringleader.trainer.building.built_task import BuiltTask
from ringleader.trainer.checkpoint.naming import Inventory
from tests.rigs.product import write_config

PLATEAU = "train.schedule={name: plateau, factor: 0.5, patience: 2}"


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (
            ["train.freeze.hiden=3"],
            "freeze.hiden: 'hiden' matches no weight; did you mean 'hidden'",
        ),
        (["train.no_decay=[bias, Hid]"], r"no_decay.1: 'Hid' matches no .* mean '\*hid\*'"),
        (["train.no_decay=out.bias"], "did you mean 'out/bias'"),
        (["train.freeze={model: 3, norm: 1}"], "train.freeze: this leaves nothing to train"),
        (["train.freeze.out=3", "init_from={path: x, freeze: out}"], "would never thaw"),
        ([PLATEAU, "params.validation=0"], "nothing is validated"),
        (["train.schedule={name: wsd, span: 6, cooldown: 1 epoch}"], "schedule: a cooldown of 1"),
    ],
)
def test_refusals(tmp_path, overrides, message):
    config = write_config(tmp_path, "optimisation.py:Normalised", train={"batch_size": 16})
    with pytest.raises(UsageError, match=message):
        BuiltTask(load(config, overrides), 0, 1, 1)


def test_a_thaw_gives_every_layer_and_weight_its_own_flag_back():
    shared, fixed, half = keras.layers.Dense(2), keras.layers.Dense(2), keras.layers.Dense(2)
    model = keras.Sequential([keras.Input((2,)), shared, fixed, half])
    shared.trainable = fixed.trainable = half.bias.trainable = False
    plain = tf.Variable(1.0)
    inventory = Inventory.of({"shared": shared, "model": model, "plain": plain})
    items = [*inventory.layers.values(), *inventory.weights.values()]
    before = [item.trainable for item in items]
    with inventory.frozen(list(inventory.weights)):
        assert not any(item.trainable for item in (model, half, *inventory.weights.values()))
    assert [item.trainable for item in items] == before
