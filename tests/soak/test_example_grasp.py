"""examples/grasp.py on two ranks, with made-up recordings."""

import math

from tests.fixtures.grasps import write_grasps
from tests.rigs.product import CHECKOUT, Run, ringleader

CONFIG = CHECKOUT / "examples" / "grasp.yaml"


def train(tmp_path, objects, *overrides):
    data, run = write_grasps(tmp_path / "data", objects, attempts=8), Run(tmp_path / "run")
    ringleader("run", CONFIG, f"paths.data={data}", *overrides, "-n", 2, "--run-dir", run).expect(0)
    return run


def test_small_towers_learn_the_outcome_for_unseen_objects(tmp_path, record_property):
    small = ("params.tower=small", "params.size=32", "params.hidden=32", "train.optimizer.lr=3e-3")
    run = train(tmp_path, 16, *small, "params.workers=1")
    record_property("validation", run.rows("validation")[-1])
    assert run.rows("validation")[-1]["accuracy"] >= 0.9


def test_the_resnets_take_a_few_steps(tmp_path):
    brief = ("train.batch_size=2", "train.length=2", "log.every=1", "validate.examples=2")
    run = train(tmp_path, 4, "params.weights=null", "params.workers=0", *brief)
    assert [math.isfinite(row["loss"]) for row in run.rows("train")] == [True] * 2
    assert "8192 x 4096" in (run.path / "model.txt").read_text()  # four towers' worth of features
