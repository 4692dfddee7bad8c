"""What `ringleader export` writes, used by a process that has neither the task nor Ringleader."""

import sys

import numpy as np

from tests.rigs.product import ringleader
from tests.rigs.saved_runs import served_run
from tests.rigs.served import forward, random_weights, write_split

STRANGER = """
import sys
sys.modules.update(dict.fromkeys(["ringleader", "serving", "horovod", "mpi4py"]))  # refuses them
import numpy as np, tensorflow as tf

x, results = np.load("data/validation.npz")["x"], {}
saved = tf.saved_model.load("a run/exports/step-000000020")
for size in (1, 7):
    inputs = {"x": tf.constant(x[:size]), "name": tf.constant(["a"] * size)}
    results[f"serve-{size}"] = saved.serve(inputs)["y"]
    results[f"signature-{size}"] = saved.signatures["serving_default"](**inputs)["y"]

import keras

class Double(keras.layers.Layer):
    def call(self, x):
        return 2 * x

results["keras-7"] = keras.saving.load_model("new/model.keras", {"Double": Double})(x)[:, 0]
np.savez("results.npz", **results)
"""


def test_exports_need_nothing_of_the_project_and_hold_the_moving_average(tmp_path):
    run = served_run(tmp_path)
    # With no data anywhere.
    as_keras = ringleader("export", run.path, "--out", "new/model.keras", cwd=tmp_path).expect(0)
    assert 'custom_objects={"Double": Double}' in as_keras.stdout
    expected = forward(random_weights(20), write_split(tmp_path / "data", "validation", 7)["x"])
    assert "x: float32 (any, 8)" in ringleader("export", run.path).expect(0).stdout
    assert "exists; remove it" in ringleader("export", run.path).expect(2).stderr

    ringleader("-I", "-c", STRANGER, program=sys.executable, cwd=tmp_path).expect(0)
    results = np.load(tmp_path / "results.npz")
    assert len(results) == 5
    for name, found in results.items():
        np.testing.assert_allclose(found, expected[: int(name[-1])], atol=1e-4, err_msg=name)
    assert not list(tmp_path.rglob(".export-*"))
