"""A lone script's `fit` saves its last step when it raises, or says why it cannot."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from ringleader import trainer
from ringleader.cluster.guard.failures import RunFailure
from ringleader.trainer.keras_adapter import session
from ringleader.trainer.keras_adapter.fit.rescue.packing import Packing, blank
from ringleader.trainer.keras_adapter.fit.rescue.snapshot import ModelSnapshot
from tests.fixtures.dropin import failing, recipes
from tests.rigs.product import Run
from tests.rigs.rescued_fit import outcome, resumed_from


def test_a_fit_that_fails_again_and_again_ends_as_an_unbroken_one(alone, tmp_path):
    unbroken, folder = tmp_path / "unbroken", tmp_path / "run"
    failing.train(unbroken, "plain", failing.Fault())
    # The second fault comes once the epoch that the first cut off has been recorded.
    for seed, fault in enumerate([("validation", 1), ("step", 1), ("batch_end", 3)]):
        with pytest.raises((ArithmeticError, tf.errors.OpError)):
            failing.train(folder, "plain", failing.Fault(*fault), seed)
    failing.train(folder, "plain", failing.Fault(), seed=3)
    assert resumed_from(folder) == [5, 5, 8]
    assert outcome(folder) == outcome(unbroken)


def fit(folder, data, *callbacks, **options):
    model = trainer.distribute(recipes.smooth("sgd", **options))
    listed = [trainer.RunCallback(folder), *callbacks]
    model.fit(*data, 2, shuffle=False, verbose=0, callbacks=listed)


@pytest.mark.parametrize("xla", [False, True])
def test_an_update_that_is_not_finite_is_never_saved(alone, tmp_path, capfd, xla):
    x, y = recipes.examples(12)
    x[6] = np.nan
    with pytest.raises(RunFailure, match="not finite"):
        fit(tmp_path, (x, y), jit_compile=xla)
    assert Run(tmp_path).steps() == ([] if xla else [3])
    said = "not saved (an update that was not finite" if xla else "step 3, the last completed one"
    assert said in capfd.readouterr().err


def test_a_model_that_a_callback_has_compiled_again_is_not_rescued(alone, tmp_path, capfd):
    class Compiler(keras.callbacks.Callback):
        def on_train_batch_end(self, batch, logs=None):
            if batch == 1:
                self.model.compile("adam", "mse")
                self.model.make_train_function()
            assert batch < 3

    with pytest.raises(AssertionError):
        fit(tmp_path, recipes.examples(12), Compiler())
    assert Run(tmp_path).steps() == []
    assert "(a callback has compiled the model again)" in capfd.readouterr().err


def test_the_snapshot_makes_no_step_copy_a_weight(alone, tmp_path):
    layers = [keras.Input((2,)), keras.layers.Embedding(4000, 4), keras.layers.Dense(8)]
    model, seen = trainer.distribute(keras.Sequential(layers)), set()
    model.compile("adam", "mse")

    def note(batch, logs):
        seen.add(tuple(np.asarray(x.value.value()).ctypes.data for x in model.weights))

    listed = [trainer.RunCallback(tmp_path), keras.callbacks.LambdaCallback(on_batch_end=note)]
    model.fit(np.arange(24).reshape(12, 2), np.ones((12, 2, 8)), 2, verbose=0, callbacks=listed)
    assert len(seen) == 1


def test_a_snapshot_of_many_variables_keeps_them_all_in_no_wide_operation():
    variables = {str(number): tf.Variable([number]) for number in range(100)}
    snapshot = ModelSnapshot(variables)
    take = tf.function(snapshot.take, autograph=False).get_concrete_function()
    snapshot.hold(take())
    variables["99"].assign([0])
    assert {k: x.numpy().item() for k, x in snapshot.read().items()} == {
        k: int(k) for k in variables
    }
    assert max(len(each.inputs) for each in take.graph.get_operations()) < 50


def test_packed_values_come_through_a_sum_with_every_bit():
    values = {
        "floats": np.float32([[-0.0, np.inf], [1e-30, 0.1]]),
        "double": np.float64(0.1),
        "counts": np.int64([-1, 2**62 + 1]),
        "seed": np.uint32([2**32 - 1, 7]),
        "half": np.float16([0.1]),
        "flag": np.True_,
    }
    tensors = {key: tf.constant(value) for key, value in values.items()}
    packing = Packing(tensors)
    found = packing.unpack((tf.concat(packing.pack(tensors), 0) + blank(packing.size)).numpy())
    assert {key: (x.dtype, x.shape, x.tobytes()) for key, x in found.items()} == {
        key: (x.dtype, x.shape, x.tobytes()) for key, x in values.items()
    }


def test_a_script_is_told_that_tolerate_does_nothing(alone, tmp_path, monkeypatch, capfd):
    (tmp_path / "config.yaml").write_text("task: script\ntolerate: {non_finite_steps: 2}\n")
    monkeypatch.setenv("RINGLEADER_RUN_DIR", str(tmp_path))
    monkeypatch.setattr(session, "_session", None)
    trainer.init()
    assert "warning: tolerate.non_finite_steps applies only to a task" in capfd.readouterr().out
