"""init_from, against weights that Keras, TensorFlow and safetensors wrote by themselves."""

import json
import zipfile
from types import SimpleNamespace

import h5py
import keras
import numpy as np
import pytest
import tensorflow as tf

from ringleader.configs.errors import UsageError
from ringleader.configs.loader import load
from ringleader.trainer.checkpoint.formats.patterns import matching, renamed
from ringleader.trainer.checkpoint.naming import Inventory
from ringleader.trainer.checkpoint.state import State
from ringleader.trainer.checkpoint.warm_start import freeze, warm_start
from ringleader.trainer.step.update.stage import MovingAverage
from tests.rigs.saved_runs import make_run, save_checkpoint

X = np.random.default_rng(0).normal(size=(5, 4)).astype("float32")


def scrambled(model):
    random = np.random.default_rng(len(model.weights))
    model.set_weights([random.uniform(0.5, 1, w.shape) for w in model.get_weights()])
    return model


def network(classes=2, named=True):
    hidden, norm, out = ("hidden", "norm", "out") if named else (None,) * 3
    return keras.Sequential(
        [
            keras.Input((4,)),
            keras.layers.Dense(4, name=hidden),
            keras.layers.BatchNormalization(name=norm),
            keras.layers.Dropout(0.5),
            keras.layers.Dense(classes, name=out),
        ]
    )


def functional():
    inputs = keras.Input((4,))
    return keras.Model(inputs, keras.layers.Dense(4)(keras.layers.Dense(4)(network(4)(inputs))))


class Subclassed(keras.Model):
    def __init__(self):
        super().__init__()
        self.blocks = [keras.layers.Dense(4), keras.layers.Dense(4)]
        self.first, self.second = keras.layers.Dense(4), keras.layers.Dense(4)
        self(X)

    def call(self, x):
        return self.second(self.blocks[1](self.blocks[0](self.first(x))))


def start(settings, optimizer=None, **attributes):
    """A task's state, as the trainer assembles it, after init_from."""
    loaded = load("quickstart", [f"init_from={json.dumps(settings, default=str)}"])
    inventory = Inventory.of(attributes)
    freeze(loaded, inventory)
    state, lines = State(inventory.weights), []
    trainable = [weight for weight in inventory.weights.values() if weight.trainable]
    state.add_optimizer("main", optimizer or keras.optimizers.Adam(), trainable)
    MovingAverage(state, trainable, 0.9)
    step = warm_start(loaded, state, inventory, lines.append)
    return SimpleNamespace(step=step, state=state, said="\n".join(lines))


def assert_same(model, other):
    for ours, theirs in zip(model.get_weights(), other.get_weights(), strict=True):
        np.testing.assert_array_equal(ours, theirs)


def written(model, kind, folder):
    model.compile(keras.optimizers.Adam(), "mse")
    model.optimizer.build(model.trainable_variables)
    if kind == "tf2":
        checkpoint = tf.train.Checkpoint(optimizer=model.optimizer, net=model, step=tf.Variable(7))
        tf.train.CheckpointManager(checkpoint, folder, 1).save()
        return folder
    path = folder / f"saved{kind}"
    (model.save_weights if kind == ".weights.h5" else model.save)(path)
    return path


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Every value at step s is s; its average is s + 0.25, and its optimizer's s + 0.5."""
    folder = make_run(
        tmp_path_factory.mktemp("source") / "a run [1]", "validate={metric: loss, mode: min}"
    )
    shapes = start(None, model=network()).state.variables
    for step, loss in ((10, 3.0), (20, 1.0), (30, 2.0)):
        extra = {"model": 0, "average": 0.25, "optimizer": 0.5}
        tensors = {
            key: np.full(v.shape, step + extra[key.split("/")[0]], v.dtype.as_numpy_dtype)
            for key, v in shapes.items()
        }
        save_checkpoint(folder, step, tensors, loss=loss)
    return folder


@pytest.mark.parametrize(("choice", "step"), [("latest", 30), ("best", 20), (19, 10), (20, 20)])
def test_a_run_gives_the_chosen_checkpoint_as_it_was_scored(run, choice, step):
    started = start({"path": run.path, "checkpoint": choice}, model=network())
    view = started.state.view
    assert (view("model/model/out/kernel") == step + 0.25).all()
    assert (view("average/model/out/kernel") == step + 0.25).all()
    assert (view("model/model/norm/moving_mean") == step).all()
    assert not view("optimizer/main/model/out/kernel/momentum").any()
    assert started.step == view("optimizer/main/iteration") == 0


def test_optimizer_and_step_go_on_for_renamed_weights_and_not_for_excluded_ones(run, monkeypatch):
    monkeypatch.setenv("SOURCE", str(run.checkpoint(20)))
    settings = {"optimizer": True, "step": True, "rename": {"/model": "net"}, "exclude": "out"}
    model = network(classes=3)
    fresh = model.get_layer("out").kernel.numpy()
    started = start({"path": "$SOURCE", **settings}, net=model)
    view = started.state.view
    assert started.step == view("optimizer/main/iteration") == 20
    assert (view("model/net/hidden/kernel") == 20).all()
    assert (view("average/net/hidden/kernel") == 20.25).all()
    assert (view("optimizer/main/net/hidden/kernel/velocity") == 20.5).all()
    assert not view("optimizer/main/net/out/kernel/velocity").any()
    np.testing.assert_array_equal(view("model/net/out/kernel"), fresh)
    np.testing.assert_array_equal(view("average/net/out/kernel"), fresh)
    assert started.said.splitlines()[1:] == [
        "  loaded: net/hidden/*, net/norm/* (6 tensors, 36 values)",
        "  skipped: model/out/* (2 tensors, 10 values)",
        "  left fresh: net/out/* (2 tensors, 15 values)",
    ]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (
            {"include": ["hidden", "hiden"]},
            "include.1: 'hiden' matches no weight; did you mean 'hidden'. There are model/",
        ),
        ({"exclude": "ou"}, "'ou' matches no weight"),
        ({"freeze": "backbone"}, "freeze.0: 'backbone' matches no weight"),
        ({"freeze": "model"}, "nothing to train"),
        ({"rename": {"encoder": "x"}}, "'encoder' matches no weight; the source has"),
        ({"rename": {"out": "hidden"}}, "would both be loaded into model/hidden"),
        ({"rename": {"out": "x*"}}, "more wildcards"),
        ({"rename": {"model": "other"}}, "nothing of .* would be loaded"),
        ({"rename": {"out": "x"}, "include": ["hidden", "out"]}, "that both the source and"),
        ({}, r"model/out/kernel is \(4, 3\), and the source's model/out/kernel is \(4, 2\)"),
        ({"checkpoint": 9}, "no checkpoint at or before step 9; .* 10, 20, 30"),
        ({"checkpoint": "newest"}, "expected latest, best or a step"),
        ({"step": 20}, "init_from.checkpoint: 20"),
        ({"exclude": "out", "optimizer": True}, "another optimizer"),
        ({"path": "$NOT_SET_ANYWHERE/x"}, r"\$NOT_SET_ANYWHERE is not set"),
        ({"path": "no/such.keras"}, "no/such.keras does not exist"),
        ({"path": __file__}, "is not a run, a checkpoint"),
    ],
)
def test_a_mistake_is_refused_by_name(run, settings, message):
    with pytest.raises(UsageError, match=message):
        start({"path": run.path} | settings, keras.optimizers.SGD(momentum=0.9), model=network(3))


@pytest.mark.parametrize("kind", [".keras", ".weights.h5", "tf2"])
@pytest.mark.parametrize("make", [network, lambda: network(named=False), functional, Subclassed])
def test_a_model_that_keras_or_tensorflow_saved_is_found_within_the_task(tmp_path, kind, make):
    source, target = scrambled(make()), make()
    started = start(written(source, kind, tmp_path), tower=target, head=Subclassed().first)
    if (kind, make) == ("tf2", Subclassed):  # tf.train.Checkpoint does not see Keras 3's lists
        assert "left fresh: tower/blocks/*, head/*" in started.said
        assert_same(target.second, source.second)
        return
    assert_same(target, source)
    assert "skipped: nothing\n  left fresh: head/*" in started.said


@pytest.mark.parametrize("kind", [".keras", ".h5"])
def test_named_layers_are_found_wherever_they_now_stand(tmp_path, kind):
    source = scrambled(network())
    layers = [keras.layers.Dense(4, name=name) for name in ("added", "first")]
    target = keras.Sequential([keras.Input((4,)), *layers, keras.layers.Dense(2, name="out")])
    path = written(source, kind, tmp_path)
    started = start({"path": path, "rename": {"hidden": "first"}}, model=target)
    assert_same(target.get_layer("first"), source.get_layer("hidden"))
    assert_same(target.get_layer("out"), source.get_layer("out"))
    assert "skipped: norm/*" in started.said
    assert "left fresh: model/added/*" in started.said


def test_a_file_that_fits_two_models_needs_a_choice(tmp_path):
    source, left, right = scrambled(network()), network(), network()
    path = written(source, ".weights.h5", tmp_path)
    with pytest.raises(UsageError, match="fits in several ways"):
        start(path, left=left, right=right)
    start({"path": path, "include": "right"}, left=left, right=right)
    assert_same(right, source)
    start({"path": path, "rename": {"/*": "left/*"}}, left=left, right=right)
    assert_same(left, source)


def test_a_tensorflow_1_checkpoint_loads_by_name_with_its_step(tmp_path):
    v1, kernel = tf.compat.v1, np.arange(16, dtype="float32").reshape(4, 4)
    with tf.Graph().as_default(), v1.Session() as session:
        weights = v1.get_variable("net/fc1/weights", initializer=kernel)
        v1.get_variable("net/fc1/biases", initializer=kernel[1])
        v1.get_variable("global_step", initializer=np.int64(650))
        v1.train.AdamOptimizer().minimize(tf.reduce_sum(weights))
        session.run(v1.global_variables_initializer())
        prefix = v1.train.Saver().save(session, str(tmp_path / "net.tf"), global_step=650)
    rename = {"fc1": "hidden", "weights": "kernel", "biases": "bias"}
    for path in (prefix, f"{prefix}.index", tmp_path):
        started = start({"path": path, "rename": rename, "step": True}, model=network())
        np.testing.assert_array_equal(started.state.view("model/model/hidden/kernel"), kernel)
        np.testing.assert_array_equal(started.state.view("model/model/hidden/bias"), kernel[1])
        assert started.step == 650
        assert "skipped: nothing" in started.said


def test_a_checkpoint_in_the_layout_of_tf_keras_loads_by_place(tmp_path):
    source, target = scrambled(network()), network()
    layers = {
        f"layer_with_weights-{number}": tf.train.Checkpoint(
            **{w.name: tf.Variable(w.numpy()) for w in source.get_layer(name).weights}
        )
        for number, name in enumerate(("hidden", "norm", "out"))
    }
    start(tf.train.Checkpoint(**layers).write(tmp_path / "weights"), model=target)
    assert_same(target, source)


def test_only_the_numbers_of_a_keras_file_are_read(tmp_path):
    source, target = scrambled(network()), network()
    weights = written(source, ".weights.h5", tmp_path)
    with zipfile.ZipFile(tmp_path / "bare.keras", "w") as archive:
        archive.write(weights, "model.weights.h5")
        archive.writestr("config.json", "not even JSON")
    start(tmp_path / "bare.keras", model=target)
    assert_same(target, source)


@pytest.mark.parametrize("kind", [".keras", ".weights.h5", "tf2"])
def test_a_file_cut_short_is_refused(tmp_path, kind):
    path = written(network(), kind, tmp_path)
    file = next(path.glob("*.data-*")) if kind == "tf2" else path
    file.write_bytes(file.read_bytes()[:200])
    with pytest.raises(UsageError, match="cannot be read"):
        start(path, model=network())


def test_weights_that_are_not_finite_are_refused(tmp_path):
    path = written(network(), ".weights.h5", tmp_path)
    with h5py.File(path, "r+") as file:
        file["layers/dense/vars/1"][0] = np.nan
    with pytest.raises(UsageError, match="model/hidden/bias is not finite"):
        start(path, model=network())


@pytest.mark.parametrize(("patterns", "moves"), [(["norm"], False), (["gamma", "beta"], True)])
def test_only_a_wholly_frozen_batch_norm_keeps_its_statistics(run, patterns, moves):
    model, plain = network(), tf.Variable(1.0)
    started = start({"path": run.path, "freeze": [*patterns, "plain"]}, model=model, plain=plain)
    model(X, training=True)
    assert (model.get_layer("norm").moving_mean.numpy() != 30).all() == moves
    assert [w.path.split("/")[-2] for w in model.trainable_weights] == ["hidden"] * 2 + ["out"] * 2
    assert not plain.trainable
    assert "frozen but not loaded, so never trained: plain" in started.said


def test_patterns_match_whole_parts_of_a_name():
    names = ["net/conv1/kernel", "net/conv10/kernel", "net/block/conv1/bias", "conv1/a.b"]
    assert matching("conv1", names) == {names[0], names[2], names[3]}
    assert matching("/conv1", names) == matching("a.b", names) == {names[3]}
    assert matching("net/*/kernel", names) == set(names[:2])
    assert matching("net/**/bias", names) == {names[2]}
    assert matching("conv??", names) == {names[1]}
    assert renamed(names[1], "conv*", "stage*/conv") == "net/stage10/conv/kernel"
    assert renamed(names[1], "net", "") == "conv10/kernel"
