"""The work before the first step grows no faster than the number of variables."""

from contextlib import nullcontext

import keras
import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.eager.context import context

from ringleader.cluster.guard.heartbeat import Heartbeat
from ringleader.cluster.placement import Started
from ringleader.configs.errors import UsageError
from ringleader.configs.loader import load
from ringleader.trainer.building.built_task import BuiltTask
from ringleader.trainer.building.on_ranks import make_step
from ringleader.trainer.compat import tf_internals
from ringleader.trainer.compat.keras_internals import scalars_read_once
from ringleader.trainer.distributed.collectives import NoCollectives
from ringleader.trainer.distributed.world import Alone
from ringleader.trainer.process.runtime import Runtime
from tests.rigs.product import write_config

TASK = """
import tensorflow as tf
from ringleader.trainer import Data, Output, Task

class Scales(Task):
    traces = 0

    def build(self):
        self.scales = [tf.Variable(tf.ones([5])) for _ in range({count})]

    def data(self, split):
        return Data.from_arrays({{"x": tf.ones([8, 5]).numpy()}}) if split == "train" else None

    def loss(self, batch, training):
        self.traces += 1
        x = batch["x"]
        for scale in self.scales:
            x = x * scale
        return Output(loss=tf.reduce_sum(x, 1))
"""
TEXT_TASKS = """
import keras
import numpy as np
from ringleader.trainer import Data, Output, Task

def vectorizer():
    return keras.layers.TextVectorization(vocabulary=["a", "b"], output_sequence_length=3)

class InModel(Task):
    def build(self):
        self.words, self.model = vectorizer(), keras.layers.Embedding(4, 1)

    def data(self, split):
        return Data.from_arrays(np.array(["a b", "b c a"] * 4)) if split == "train" else None

    def loss(self, batch, training):
        return Output(loss=self.model(self.words(batch))[:, 0, 0])

class InMap(InModel):
    def data(self, split):
        data, words = super().data(split), vectorizer()
        return data and data.map(lambda text, _: words(text))

    def loss(self, batch, training):
        return Output(loss=self.model(batch)[:, 0, 0])
"""


def first_steps(folder, count, xla):
    (task := folder / f"scales_{count}.py").write_text(TASK.format(count=count))
    return three_steps(folder, f"{task}:Scales", xla)


def three_steps(folder, task, xla):
    train = {"batch_size": 8, "length": 3, "xla": xla, "clip_norm": 1, "moving_average": 0.9}
    loaded = load(str(write_config(folder, task, train=train)))
    built, world = BuiltTask(loaded, 0, 1, 1), Alone(Heartbeat(), Started.read())
    runtime = Runtime(world, NoCollectives(world), ["here"], 1, False, {})
    step = make_step(loaded.config, built, runtime, None, print)
    for number in range(3):
        step(built.first_batch(), number, np.zeros(3))()
    return built, step


def test_what_xla_cannot_compile_is_named_with_two_remedies_that_work(tmp_path):
    (task := tmp_path / "texts.py").write_text(TEXT_TASKS)
    with pytest.raises(UsageError, match=r"lacks the operation \w+\); set train\.xla=false"):
        three_steps(tmp_path, f"{task}:InModel", True)
    for name, xla in (("InModel", False), ("InMap", True)):
        assert three_steps(tmp_path, f"{task}:{name}", xla)[0].task.step == 3


def counts(built, step):
    """The step's operations and edges, and how often the loss was traced."""
    definition = step.graph.as_graph_def()
    nodes = [*definition.node, *(n for f in definition.library.function for n in f.node_def)]
    return len(nodes), sum(len(node.input) for node in nodes), built.task.traces


@pytest.mark.parametrize("xla", [False, True])
def test_each_variable_adds_as_much_to_the_step_and_the_loss_is_traced_once(tmp_path, xla):
    small, middle, large = (np.array(counts(*first_steps(tmp_path, n, xla))) for n in (3, 5, 7))
    assert (large - middle).tolist() == (middle - small).tolist()
    assert large[0] > small[0] and large[2] == 1


def test_a_step_of_many_variables_goes_without_tfg_and_gives_the_same_bits(tmp_path, monkeypatch):
    def trained():
        built, _ = first_steps(tmp_path, 4, False)
        return {key: x.numpy().tobytes() for key, x in built.state.variables.items()}

    expected, execute, configs = trained(), context().call_function, []

    def call_function(*arguments, **options):
        configs.append(context().function_call_options.config_proto_serialized)
        return execute(*arguments, **options)

    monkeypatch.setattr(tf_internals, "MANY_VARIABLES", 4)
    monkeypatch.setattr(type(context()), "call_function", staticmethod(call_function))
    assert trained() == expected
    tf.function(lambda: tf.ones([]))()
    parsed = map(tf.compat.v1.ConfigProto.FromString, configs)
    without = [x.graph_options.rewrite_options.disable_tfg_optimizer for x in parsed]
    assert sum(without) == 3 and not without[-1]


@pytest.mark.parametrize("kind", [keras.optimizers.AdamW, keras.optimizers.Nadam])
def test_an_update_that_reads_its_scalars_once_is_the_same(kind):
    def train(once):
        weights = [keras.Variable(np.arange(3.0, dtype=np.float32) + n) for n in range(4)]
        optimizer = kind(0.1)
        optimizer.build(weights)

        @tf.function(autograph=False)
        def update(rate):
            optimizer.learning_rate.assign(rate)
            with scalars_read_once(optimizer) if once else nullcontext():
                optimizer.apply([tf.sin(weight) for weight in weights], weights)

        for rate in (0.1, 0.2, 0.3):
            update(tf.constant(rate))
        operations = update.get_concrete_function(tf.constant(0.1)).graph.get_operations()
        reads = sum(x.type == "ReadVariableOp" for x in operations)
        return [x.numpy().tolist() for x in (*weights, *optimizer.variables)], reads

    (plain, many), (found, fewer) = train(False), train(True)
    assert found == plain and fewer <= many - 2 * 3
