"""What a loss over the global batch may not do, and noticing one that does not declare itself."""

from functools import partial
from types import SimpleNamespace

import keras
import numpy as np
import pytest
import tensorflow as tf

from ringleader.configs.errors import ApiError, UsageError
from ringleader.configs.loader import load
from ringleader.trainer import Data, Output, Task, WholeBatch
from ringleader.trainer.building import built_task
from ringleader.trainer.building.coupling import coupling_warnings
from ringleader.trainer.step.update import stage as update
from ringleader.trainer.tracing import graph, operation_types
from tests.fixtures import problem


class Given(Task):
    """Its loss is a function of the task, the model's output and the batch."""

    def build(self):
        layers = keras.layers
        stack = [layers.Dense(6), layers.BatchNormalization(), layers.Dropout(0.3), layers.Dense(4)]
        self.model = keras.Sequential([keras.Input((8,)), *stack])
        self.state = tf.Variable(1.0, trainable=False)

    def data(self, split):
        return Data.from_arrays(problem.examples(split, 32)) if split == "train" else None

    def loss(self, batch, training):
        return Output(self.given(self, self.model(batch["x"], training=training), batch))


@pytest.fixture
def built(monkeypatch):
    def build(loss, *settings, kind=Given, collectives=None):
        task = kind()
        task.given = loss
        monkeypatch.setattr(built_task, "make_task", lambda _: task)
        loaded = load("quickstart", ["train.batch_size=8", "validate.every=null", *settings])
        return built_task.BuiltTask(loaded, 0, 2 if collectives else 1, 1, collectives)

    return build


def traced(model, xla=False):
    stage = graph(lambda x: model.gradients(x, model.update.objectives, xla).gradients)
    return stage.get_concrete_function(model.first_batch())


def squares(z):
    return tf.reduce_sum(z**2, 1)


def counted(batch):
    return tf.reduce_sum(tf.cast(batch["x"] > 0, tf.float32), 1)


def neighbours(z):
    return tf.reduce_logsumexp(tf.matmul(z, z, transpose_b=True), 1)


def divided(count, z):
    return tf.reduce_sum(z) / count


def centred(task, z, _):
    loss = squares(z - task.state)
    task.state.assign(tf.reduce_mean(z))
    return loss


@pytest.mark.parametrize(
    ("loss", "warning"),
    [
        (lambda _, z, batch: squares(z + tf.random.normal(z.shape)), None),
        (lambda _, z, batch: (squares(z), counted(batch)), None),
        (lambda _, z, batch: WholeBatch(lambda z: tf.reduce_mean(neighbours(z)), z), None),
        (lambda _, z, batch: squares(z) / tf.reduce_sum(counted(batch)), "example's loss changes"),
        (lambda _, z, batch: {"own": squares(z), "clip": neighbours(z)}, "loss term clip changes"),
        (lambda _, z, batch: squares(z - tf.roll(z, 2, 0)), "example's loss changes"),
        (lambda _, z, batch: WholeBatch(partial(divided, z.shape[0]), z), "the number of rows"),
        (centred, "both updates and uses state"),
    ],
    ids=["noisy", "ratio", "declared", "own count", "contrast", "rolled", "own length", "centred"],
)
def test_only_a_loss_that_couples_examples_is_warned_of(built, loss, warning):
    model = built(loss)
    before = {key: x.numpy() for key, x in model.state.variables.items()}
    found, untried = coupling_warnings(model, seconds=900)
    assert not untried
    assert [warning in text and "WholeBatch" in text for text in found] == [True] * bool(warning)
    for key, variable in model.state.variables.items():
        np.testing.assert_array_equal(variable, before[key], key)


def test_a_counter_in_the_loss_matters_only_with_accumulation(built):
    def counting(task, z, _):
        return squares(z) / task.state.assign_add(1)

    assert coupling_warnings(built(counting)) == ([], "")
    (warning,), _ = coupling_warnings(built(counting, "train.max_micro_batch=4"))
    assert "after_step()" in warning


def test_the_probe_leaves_a_seeded_shuffle_where_the_other_ranks_have_it(built):
    class Streamed(Given):
        def data(self, split):
            examples = tf.data.Dataset.from_tensor_slices(problem.examples(split, 32))
            return Data.from_dataset(examples.shuffle(32, seed=1)) if split == "train" else None

    probed, other = (built(lambda _, z, x: neighbours(z), kind=Streamed) for _ in range(2))
    assert len(coupling_warnings(probed)[0]) == 1
    np.testing.assert_array_equal(probed.first_batch()["id"], other.first_batch()["id"])


def test_a_loss_that_needs_no_autograph_stays_plain_python(built):
    def loss(_, z, batch):
        numbers = iter([2, 9])
        assert 1 < next(numbers) < 3  # AutoGraph would evaluate the middle twice
        return squares(z)

    class Plain(Given):
        def loss(self, batch, training):
            return Output(loss(self, self.model(batch["x"]), batch))

    assert traced(built(None, kind=Plain)).outputs


def test_a_branch_after_an_update_does_not_repeat_the_update(built):
    class Branching(Given):
        def loss(self, batch, training):
            z = self.model(batch["x"])
            if self.state.assign_add(1) > 1:
                z = 0 * z
            return Output(squares(z))

    model = built(None, kind=Branching)
    assert not any(x.numpy().any() for x in traced(model)(model.first_batch()).values())
    assert model.task.state == 2


def assigning(task, z, _):
    return WholeBatch(lambda z: task.model.weights[1].value.assign(tf.ones(6))[0], z)


@pytest.mark.parametrize(
    ("loss", "message"),
    [
        (lambda _, z, x: WholeBatch(lambda z: z[0, 0] * x["y"][0], z), "only one rank's examples"),
        (lambda _, z, x: WholeBatch(neighbours, z), r"must return a scalar.*shape \(8,\)"),
        (lambda _, z, x: WholeBatch(tf.multiply, z, 0.1), "one row for each of 4 examples"),
        (lambda _, z, x: WholeBatch(tf.size, tf.as_string(z)), "its tensor 1 is string"),
        (lambda _, z, x: (squares(z), tf.random.uniform([4])), "run twice with the same draws"),
        (lambda _, z, x: WholeBatch(tf.reduce_sum, z) * keras.random.normal(()), "drew for one"),
        (lambda _, z, x: WholeBatch(tf.reduce_sum, keras.layers.Masking()(z)), "the Keras mask"),
        (assigning, "assigns to model/dense/bias, which is trained"),
    ],
)
def test_misuse_is_named(built, loss, message):
    with pytest.raises(ApiError, match=message):
        traced(built(loss, "train.max_micro_batch=4"))


def test_the_first_pass_leaves_the_state_to_the_second(built):
    def counting(task, z, _):
        return WholeBatch(tf.reduce_mean, z / task.state.assign_add(1))

    model = built(counting, "train.max_micro_batch=4")
    traced(model)(model.first_batch())
    assert model.task.state == 3  # from 1, once for each micro-batch


def test_counts_from_the_data_cost_no_second_forward_pass(built):
    def products(loss):
        definition = traced(built(loss, "train.max_micro_batch=4")).graph.as_graph_def()
        nodes = [*definition.node, *(n for f in definition.library.function for n in f.node_def)]
        return sum(node.op == "MatMul" for node in nodes)

    plain = products(lambda _, z, batch: squares(z))
    assert products(lambda _, z, batch: (squares(z), counted(batch))) == plain
    assert products(lambda _, z, batch: WholeBatch(tf.reduce_mean, z)) > plain


def test_a_recurrent_model_stays_compiled_around_the_join(built):
    """Its lists cannot wait between two compiled stages, so it takes two passes."""
    import horovod.tensorflow  # noqa: F401
    from horovod.tensorflow.mpi_ops import MPI_LIB

    from ringleader.trainer.distributed.collectives import NoCollectives

    class Recurrent(Given):
        def build(self):
            layers = [keras.layers.Reshape((4, 2)), keras.layers.SimpleRNN(4)]
            self.model = keras.Sequential([keras.Input((8,)), *layers])

    collectives = NoCollectives(SimpleNamespace())
    collectives.concatenate = MPI_LIB.horovod_allgather
    for kind, stages in ((Given, 2), (Recurrent, 2)):
        model = built(
            lambda _, z, x: WholeBatch(tf.reduce_mean, z), kind=kind, collectives=collectives
        )
        functions = traced(model, xla=True).graph.as_graph_def().library.function
        compiled = [x for x in functions if x.attr["_XlaMustCompile"].b]
        assert len({x.signature.name for x in compiled}) >= stages
        assert not any(node.op.startswith("Horovod") for x in compiled for node in x.node_def)
        assert "HorovodAllgather" in operation_types(traced(model, xla=True).graph)


@pytest.mark.parametrize("on_gpu", [True, False], ids=["by choosing", "by branching"])
def test_after_step_runs_only_for_an_update_that_was_made(built, monkeypatch, on_gpu):
    class Following(Given):
        def after_step(self):
            self.state.assign_add(self.model.weights[-1][0])

    monkeypatch.setattr(update, "_is_on_gpu", lambda _: on_gpu)
    model = built(None, "train.optimizer.name=sgd", kind=Following)
    objectives = model.update.objectives
    ones = {("main", n): tf.ones_like(x) for n, x in enumerate(objectives[0].variables)}
    for loss, state in ((1.0, 0.75), (np.nan, 0.75), (1.0, 0.25)):  # the bias falls by 0.25
        fusion = update.Fusion(False, True)
        model.update(ones, tf.constant(loss), tf.constant([0.25]), objectives, fusion)
        assert model.task.state == state


def test_a_score_that_changes_with_the_batch_size_cannot_be_a_target(built):
    def loss(_, z, __):
        return {"own": squares(z), "contrast": WholeBatch(partial(divided, 8), z)}

    settings = ("validate.every=1", "validate.splits=[train]", "validate.target=1")
    built(loss, *settings, "validate.metric=own")
    for metric in ("contrast", "loss"):
        with pytest.raises(UsageError, match=f"{metric} depends on a WholeBatch"):
            built(loss, *settings, f"validate.metric={metric}")
