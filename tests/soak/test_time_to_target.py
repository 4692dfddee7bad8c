"""`scale --target` on Fashion-MNIST: does its fit predict a batch size that it has not seen?"""

import csv
import json

import numpy as np
from scipy.optimize import curve_fit

from tests.rigs.product import finish, start

CONFIG = """
task: classify
params: {channels: [], hidden: 64, dropout: 0}
train:
  batch_size: 128
  length: 20 epochs
  optimizer: {name: adam, lr: 2e-3}
  schedule: {reference_batch_size: 128, scaling: sqrt}
validate: {every: 0.1 epochs, metric: accuracy, mode: max, batch_size: 2500}
"""
TARGET, FITTED, LEFT_OUT = 0.85, (32, 128, 2048), 512


def test_the_steps_at_a_batch_size_left_out_are_predicted_within_a_quarter(
    tmp_path, record_property
):
    (config := tmp_path / "mlp.yaml").write_text(CONFIG)
    out, sizes = tmp_path / "study", ",".join(map(str, (*FITTED, LEFT_OUT)))
    command = ["scale", config, "--ranks", 1, "--repeats", 1, "--out", out]
    command += ["--target", f"accuracy={TARGET}", "--batch-sizes", sizes]
    finish(start(*command), timeout=2400).expect(0)

    def log_steps(size):
        runs = sorted(out.glob(f"trainings/batch-{size:06}-seed-*/metrics/validation.csv"))
        assert len(runs) == 3
        return np.mean([np.log(steps_to_target(table)) for table in runs])

    def model(size, log_fewest, log_critical):
        return log_fewest + np.log1p(np.exp(log_critical) / size)

    fitted, _ = curve_fit(model, np.array(FITTED), [log_steps(size) for size in FITTED], (5, 6))
    error = np.expm1(model(LEFT_OUT, *fitted) - log_steps(LEFT_OUT))
    batches = json.loads((out / "scaling.json").read_text())["target"]["batches"]
    reported = {own["batch_size"]: own["left_out_error"] for own in batches}
    record_property("left-out error by batch size", str(reported))
    assert abs(reported[LEFT_OUT] - error) < 0.01
    assert abs(error) <= 0.25


def steps_to_target(table):
    *_, before, last = csv.DictReader(table.read_text().splitlines())
    scores, steps = ([float(row[key]) for row in (before, last)] for key in ("accuracy", "step"))
    assert scores[0] < TARGET <= scores[1]
    return np.interp(TARGET, scores, steps)
