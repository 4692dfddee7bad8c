"""What trainer/compat assumes of each private name. tests/soak runs this on other versions."""

import sys
import traceback
from types import SimpleNamespace

import h5py
import keras
import numpy as np
import pytest
import tensorflow as tf

from ringleader.trainer.compat import keras_files, keras_fit, keras_internals, tf_internals
from ringleader.trainer.compat.autograph import call_converted
from ringleader.trainer.step import graphs
from ringleader.trainer.tracing import graph
from tests.rigs.product import ringleader

X = np.arange(12, dtype="float32").reshape(6, 2)


def small(*more):
    model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1, name="mine"), *more])
    model.compile("sgd", "mse", metrics=["accuracy"])
    return model


def test_starting_and_determinism_are_seen():
    code = """
from ringleader.trainer.compat.tf_internals import has_started, is_deterministic
import tensorflow as tf
tf.config.list_physical_devices()
before = has_started(), is_deterministic()
tf.constant(1) + 1, tf.config.experimental.enable_op_determinism()
print(*before, has_started(), is_deterministic())
"""
    said = ringleader("-c", code, program=sys.executable, env={"TF_DETERMINISTIC_OPS": "0"})
    assert said.expect(0).stdout.split() == ["False", "False", "True", "True"]


@pytest.mark.parametrize("private", [True, False])
def test_a_flat_call_gives_the_nested_result_with_or_without_the_private_name(private):
    factor, two = tf.Variable(3.0), tf.constant(2.0)
    traced = tf.function(lambda d, c: {"r": d["b"] * factor - d["a"] * c}, autograph=False)
    function = traced.get_concrete_function({"b": two, "a": two}, two)

    class Public:
        structured_input_signature = function.structured_input_signature
        __call__ = staticmethod(function)

    assert hasattr(function, "_call_flat")
    call = tf_internals.flat_caller(function if private else Public())
    assert call([tf.constant(x) for x in (1.0, 10.0, 5.0)])["r"] == 25


def test_a_graphs_functions_and_attributes_can_be_copied():
    def branching(x):
        with tf.compat.v1.colocate_with(x):
            return tf.cond(x > 0, lambda: x, lambda: -x)

    source = tf.function(branching).get_concrete_function(tf.constant(1.0)).graph
    assert tf_internals.can_copy_functions(source)
    tf_internals.copy_functions(source, target := tf.Graph())
    assert len(target.as_graph_def().library.function) == 2
    greater = next(each for each in source.get_operations() if each.type == "Greater")
    assert len(greater.node_def.attr) == 2 and [*tf_internals.without_colocation(greater)] == ["T"]


def test_converted_code_branches_on_tensors_and_fails_in_its_own_lines():
    def absolute(x):
        if x < 0:
            x = -x
        return x

    def failing(x):
        if x < 0:
            raise MemoryError("as it was raised")

    assert graph(lambda x: call_converted(absolute, x))(tf.constant(-2)) == 2
    with pytest.raises(MemoryError, match=r"^as it was raised$") as caught:
        graph(lambda x: call_converted(failing, x))(tf.constant(-2))
    last = traceback.extract_tb(caught.tb)[-1]
    assert (last.filename, last.line) == (__file__, 'raise MemoryError("as it was raised")')


def test_a_write_is_seen_inside_a_loop_and_a_print_inside_a_branch():
    read, changed = tf.Variable(1), tf.Variable(0)

    def loop():
        while changed < 3:
            changed.assign_add(read)

    def branch():
        if read > 0:
            tf.print("")

    looping, branching = (tf.function(x).get_concrete_function().graph for x in (loop, branch))
    (found,) = graphs.written(looping.get_operations(), [read, changed])
    assert found is changed
    assert not tf_internals.has_effects_beyond_variables(looping)
    assert tf_internals.has_effects_beyond_variables(branching)


def test_an_operation_can_be_made_to_wait_for_a_later_one():
    with tf.Graph().as_default() as traced:
        first, later = tf.no_op("first"), tf.no_op("later")
        tf_internals.run_after(first, later)
    assert traced.as_graph_def().node[0].input == ["^later"]


def test_paths_come_in_the_order_of_the_leaves():
    assert tf_internals.leaf_paths({"b": (1, 2), "a": 3}) == [("a",), ("b", 0), ("b", 1)]


def test_a_variable_can_be_made_untrainable():
    tf_internals.set_trainable(variable := tf.Variable(1.0), False)
    assert not variable.trainable


def test_tensorflow_indexes_a_layers_attributes_under_names_of_its_own():
    layer = keras.layers.Layer()
    layer.helper = optimizer = keras.optimizers.SGD()
    holders = [k for k, v in vars(layer).items() if isinstance(v, dict) and optimizer in v.values()]
    assert holders and all(map(tf_internals.is_tracking_attribute, holders))


def test_a_checkpoints_object_graph_is_read(tmp_path):
    model = small()
    model.optimizer.build(model.trainable_variables)
    path = tf.train.Checkpoint(w=tf.Variable(1), o=model.optimizer).write(str(tmp_path / "c"))
    graph = tf.train.load_checkpoint(path).get_tensor("_CHECKPOINTABLE_OBJECT_GRAPH")
    nodes = tf_internals.checkpoint_nodes(graph)
    names = {
        x.local_name: [y.local_name for y in nodes[x.node_id].children] for x in nodes[0].children
    }
    assert {k: tf_internals.is_optimizer_node(v) for k, v in names.items()} == {
        "w": False,
        "o": True,
    }


def test_a_layers_own_parts_leave_out_those_of_the_layers_in_it():
    class MyHTTPBlock(keras.layers.Layer):
        def build(self, shape):
            self.scale = self.add_weight(shape=())
            self.seeds, self.inner = keras.random.SeedGenerator(1), small(keras.layers.Dropout(0.5))

        def call(self, x):
            self.add_loss(tf.reduce_sum(x))
            return self.inner(x)

    block = MyHTTPBlock()
    block(X)
    assert keras_internals.default_name(block) == "my_http_block"
    assert block.name.startswith("my_http_block")
    assert [id(x) for x in keras_internals.own_variables(block)] == [id(block.scale)]
    assert keras_internals.own_seed_generators(block) == [block.seeds]
    assert keras_internals.sublayers(block, recursive=False) == [block.inner]
    assert set(block.inner.layers) < set(keras_internals.sublayers(block))
    assert keras_internals.own_losses(block) == [66]
    keras_internals.own_losses(block).clear()
    assert block.losses == []


def test_the_raw_variable_is_the_one_that_keras_assigns_to():
    variable = keras.Variable(1.0)
    variable.assign(2.0)
    assert isinstance(keras_internals.raw(variable), tf.Variable)
    assert keras_internals.raw(variable) == 2


def test_an_unseeded_draw_comes_from_the_global_generator():
    state, draws = keras_internals.global_seed_generator().state, []
    for _ in range(2):
        state.assign([5, 0])
        draws.append(float(keras.random.normal(())))
    assert draws[0] == draws[1] != float(keras.random.normal(()))


def test_inputs_keep_their_nesting_and_an_optimizer_its_variables():
    inputs = {"a": keras.Input((2,), name="a")}
    assert keras_internals.declared_inputs(keras.Model(inputs, inputs["a"] * 2)).keys() == {"a"}
    model = small()
    assert keras_internals.declared_inputs(model).shape == (None, 2)
    model.optimizer.build([model.weights[1]])
    assert [id(x) for x in keras_internals.optimized_variables(model.optimizer)] == [
        id(model.weights[1])
    ]


def test_batch_norm_normalises_by_the_moments_that_it_is_given():
    layer = keras.layers.BatchNormalization(epsilon=0)
    keras_internals.replace_moments(layer, lambda x, mask: (tf.ones(2), tf.fill([2], 4.0)))
    np.testing.assert_allclose(layer(X, training=True), (X - 1) / 2, 1e-6)
    own = keras_internals.local_moments(layer)(tf.constant(X), None)
    np.testing.assert_allclose(own, [X.mean(0), X.var(0)], 1e-6)


def test_fit_calls_what_distribute_replaces():
    model, calls, epochs = small(), [], []

    def noting(name, method):
        def noted(*arguments, **options):
            calls.append((name, options))
            return method(*arguments, **options)

        return noted

    names = (keras_fit.BEFORE_EPOCHS, keras_fit.MAKE_FUNCTION, keras_fit.AFTER_EPOCH, "evaluate")
    for name in names:
        object.__setattr__(model, name, noting(name, getattr(model, name)))

    def begin(logs):
        iterator = calls[0][1]["iterator"]
        assert keras_fit.initial_epoch(model) is None
        keras_fit.set_initial_epoch(model, 2)
        plain = keras_fit.plain_executions
        keras_fit.replace_executions(
            iterator, lambda: (x for x in plain(iterator) if x[:2] != (2, 2))
        )

    callback = keras.callbacks.LambdaCallback(lambda epoch, _: epochs.append(epoch), None, begin)
    model.fit(X, X[:, 0], 2, 3, 0, [callback], validation_data=(X, X[:, 0]))
    assert [name for name, _ in calls[:4]] == list(names) and calls[3][1][keras_fit.FROM_FIT]
    assert (epochs, int(model.optimizer.iterations)) == ([2], 2)
    logs = keras_fit.plain_function(model, model.test_step)(iter([(X, X[:, 0])]))
    assert type(keras_fit.pythonify_logs(logs)["loss"]) is float


def test_the_counters_are_those_of_kerass_callbacks(tmp_path):
    kinds = keras.callbacks
    callbacks = [kinds.EarlyStopping(), kinds.ReduceLROnPlateau()]
    callbacks.append(kinds.ModelCheckpoint(tmp_path / "x.keras"))
    for callback in callbacks:
        assert isinstance(callback, keras_fit.MonitorCallback)
        callback.on_train_begin()
    callbacks.append(kinds.SwapEMAWeights())
    assert set(keras_fit.COUNTERS) <= {name for each in callbacks for name in vars(each)}


def test_keras_says_which_way_a_metric_improves():
    (model := small()).evaluate(X, X[:, 0], verbose=0)
    assert keras_fit.higher_is_better(model, "val_accuracy", "auto")
    assert not keras_fit.higher_is_better(model, "val_loss", "auto")
    with pytest.raises(ValueError):
        keras_fit.higher_is_better(model, "val_other", "auto")


def test_the_layout_is_that_of_a_real_weights_file(tmp_path):
    (model := small()).optimizer.build(model.trainable_variables)
    model.save_weights(tmp_path / "m.weights.h5")
    layout, place = keras_files.Layout(model), f"{keras_files.LISTS_OF_LAYERS[0]}/dense"
    assert layout.names[place] == "mine"
    with h5py.File(tmp_path / "m.weights.h5") as file:
        np.testing.assert_array_equal(file[f"{place}/vars/0"], layout.variables[place]["0"])
        assert {x for x in file if not x.startswith(keras_files.NOT_THE_MODEL)} == {
            "layers",
            "vars",
        }


def test_only_tf_kerass_objects_are_keras_2s():
    tf_keras = pytest.importorskip("tf_keras")

    class Mine(tf_keras.layers.Layer):
        pass

    found = map(keras_internals.is_keras_2, (Mine(), small(), SimpleNamespace()))
    assert list(found) == [True, False, False]


def test_a_variable_made_aside_has_no_function_traced_twice():
    made = []

    @tf.function
    def function():
        with tf.init_scope():
            made.append(tf_internals.variable_aside(2.0))
        return made[0] + 1

    assert (float(function()), len(made)) == (3, 1)
