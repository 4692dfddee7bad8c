"""`ringleader predict` on checkpoints with known weights, and no training data."""

import numpy as np
import pytest

from tests.rigs.product import FIXTURES, ringleader
from tests.rigs.saved_runs import served_run
from tests.rigs.served import forward, random_weights, read_csv, write_split


def test_three_ranks_predict_other_data_without_labels_in_its_order(tmp_path):
    run = served_run(tmp_path)
    data = write_split(tmp_path / "new", "test", 25, labels=False)
    arguments = ("paths.data=new", "--checkpoint", "best", "-n", 3, "--out", "out")
    ringleader("predict", run.path, *arguments, cwd=tmp_path).expect(0)

    expected, out = forward(random_weights(10), data["x"]), tmp_path / "out"
    assert {path.name for path in out.iterdir()} == {"y.npy", "pair.npy", "predictions.csv"}
    np.testing.assert_allclose(np.load(out / "pair.npy"), np.c_[expected, -expected], atol=1e-4)
    rows = read_csv(out / "predictions.csv")
    np.testing.assert_allclose([float(row["y"]) for row in rows], expected, atol=1e-4)
    assert [row["name"] for row in rows] == [f"'{name}" for name in data["name"]]
    again = ringleader("predict", run.path, *arguments, cwd=tmp_path).expect(2)
    assert "is not an empty folder" in again.stderr


@pytest.mark.parametrize(
    ("task", "ranks", "file", "read"),
    [("Rows", 2, "prediction/{:09}.npy", np.load), ("RowsAsText", 1, "{:09}.txt", np.loadtxt)],
)
def test_examples_that_differ_in_shape_get_a_file_each(tmp_path, task, ranks, file, read):
    run = served_run(tmp_path, f"task={FIXTURES / 'serving.py'}:{task}")
    expected = forward(random_weights(20), write_split(tmp_path / "data", "test", 5)["x"])
    out = run.evaluations / "predict-test" / "step-000000020"
    out.mkdir(parents=True)
    (out / "earlier").touch()
    ringleader("predict", run.path, "-n", ranks).expect(0)

    for index in range(5):
        np.testing.assert_allclose(read(out / file.format(index)), expected[: index + 1], atol=1e-4)
    assert sum(path.is_file() for path in out.rglob("*")) == 6
    assert len(list(out.parent.glob("set-aside/*/step-000000020/earlier"))) == 1
