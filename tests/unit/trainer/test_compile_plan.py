"""The trial that decides train.xla: auto on a GPU, made here on the CPU."""

from types import SimpleNamespace

import numpy as np
import pytest
import tensorflow as tf

from ringleader.cluster.guard.heartbeat import Heartbeat
from ringleader.cluster.placement import Started
from ringleader.configs.loader import load
from ringleader.trainer.building.built_task import BuiltTask
from ringleader.trainer.distributed.world import Alone
from ringleader.trainer.step import stages
from ringleader.trainer.step.compile_plan import xla_wins
from ringleader.trainer.step.update import stage as update
from ringleader.trainer.tracing import graph
from tests.rigs.product import assert_close, write_config

ALONE = SimpleNamespace(heartbeat=Heartbeat(), all_gather=lambda value: [value])
CHECKING_TASK = """
import tensorflow as tf
from tests.fixtures.on_gpu import Convolving

class Checking(Convolving):
    def evaluate(self, batch):
        tf.debugging.assert_less(batch["label"], 2, "an unknown label")
        return self.loss(batch, False)
"""
KERAS_2_TASK = """
import tf_keras
from tests.fixtures.on_gpu import Convolving

class Old(Convolving):
    def build(self):
        layers = [tf_keras.layers.Flatten(input_shape=(16, 16, 3)), tf_keras.layers.Dense(4)]
        self.model = tf_keras.Sequential(layers)
"""


def trial(model, world, timed, warn):
    return xla_wins(model.gradients, model.update, model.first_batch(), world, timed, warn)


@pytest.mark.parametrize(
    ("task", "timed", "compiles"),
    [("tasks.py:Noisy", True, False), ("optimisation.py:Normalised", False, True)],
)
def test_the_trial_finds_what_compiles_and_leaves_the_state_alone(tmp_path, task, timed, compiles):
    model = BuiltTask(load(write_config(tmp_path, task, train={"batch_size": 8})), 0, 1, 1)
    before = {key: variable.numpy() for key, variable in model.state.variables.items()}
    warnings = []
    assert trial(model, ALONE, timed, warnings.append) == compiles
    assert any("XLA cannot compile" in text for text in warnings) != compiles
    assert any("moving_mean" in key for key in before)
    for key, value in before.items():
        np.testing.assert_array_equal(model.state.variables[key].numpy(), value, key)


def test_timed_the_slowest_ranks_times_decide(tmp_path):
    config = write_config(tmp_path, "tasks.py:Smooth", train={"batch_size": 8})
    model = BuiltTask(load(config), 0, 1, 1)
    for with_xla, without, wins in ((1e6, 2e6, True), (2e6, 1e6, False)):
        slow = iter([(with_xla, ""), (without, "")])
        world = SimpleNamespace(all_gather=lambda own, slow=slow: [own, next(slow)])
        assert trial(model, world, True, pytest.fail) == wins


def on_gpu_task(tmp_path, *overrides):
    config = write_config(tmp_path, "on_gpu.py:Convolving", train={"batch_size": 8})
    model = BuiltTask(load(config, overrides), 0, 1, 1)
    return model, next(model.feed.batches([np.arange(8)], 8))


@pytest.mark.parametrize("more", [[], ["train.max_micro_batch=3"]])
def test_with_its_host_work_outside_xla_a_task_gives_the_plain_gradients(
    tmp_path, monkeypatch, more
):
    # As beside a GPU, where the int32 variables would be the ones on the host.
    monkeypatch.setattr(
        stages, "_is_host_variable", lambda outer, _: any(outer is x for x in handles)
    )
    found, handles = [], []
    for xla in (True, False):
        model, batch = on_gpu_task(tmp_path, "params={text: used, counter: true}", *more)
        handles[:] = [model.task.seen.handle, model.task.right.handle]
        traced = graph(
            lambda x, m=model, xla=xla: m.gradients(x, m.update.objectives, xla).gradients
        )
        found.append([*traced(batch).values(), *model.state.variables.values()])
        assert model.task.seen == (3 if more else 1)
    for ours, plain in zip(*found, strict=True):
        np.testing.assert_allclose(ours, plain, atol=1e-5)


@pytest.mark.parametrize("loss", [1.0, np.nan])
def test_the_gpus_update_without_a_branch_is_the_one_with_it(tmp_path, monkeypatch, loss):
    found = []
    for on_gpu in (True, False):
        monkeypatch.setattr(update, "_is_on_gpu", lambda _, on_gpu=on_gpu: on_gpu)
        model, _ = on_gpu_task(tmp_path, "train.moving_average=0.5", "train.clip_norm=1")
        before = {key: x.numpy() for key, x in model.state.variables.items()}
        ones = {
            ("main", n): tf.ones_like(x) for n, x in enumerate(model.update.objectives[0].variables)
        }
        fusion = update.Fusion(False, True)
        model.update(ones, tf.constant(loss), tf.constant([0.1]), model.update.objectives, fusion)
        found.append({key: x.numpy() for key, x in model.state.variables.items()})
    assert_close(*found, 1e-7)
    changed = [key for key in before if (found[0][key] != before[key]).any()]
    assert len(changed) == (5 * 4 + 2 if loss == 1 else 0), (
        "weight, two slots, average; the counters"
    )


def test_a_keras_2_model_in_a_task_is_warned_of(tmp_path):
    (tmp_path / "old.py").write_text(KERAS_2_TASK)
    (warning,) = BuiltTask(load(write_config(tmp_path, f"{tmp_path}/old.py:Old")), 0, 1, 1).warnings
    assert warning.startswith("model is a Keras 2 (tf_keras) object, and tasks are for Keras 3")


def test_scoring_keeps_its_asserts_where_xla_would_skip_them(tmp_path):
    (tmp_path / "checking.py").write_text(CHECKING_TASK)
    model = BuiltTask(load(write_config(tmp_path, f"{tmp_path}/checking.py:Checking")), 0, 1, 1)
    (scorer,), warnings = model.splits.validation.values(), []
    scorer.use_xla(warnings.append)
    with pytest.raises(tf.errors.InvalidArgumentError, match="an unknown label"):
        scorer.score(Alone(Heartbeat(), Started.read()), lambda: False)
    assert "would skip its asserts" in warnings[0]
