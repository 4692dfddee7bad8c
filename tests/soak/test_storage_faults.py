"""Real training, with summaries and a profile, whose logs lie on a disk that is read-only."""

import subprocess

import pytest

from tests.rigs.product import FIXTURES, Run, finish, start, until, write_config

TASK = """
import tensorflow as tf
from tasks import Smooth

class Pictured(Smooth):
    def pictures(self, batch):
        return {"x": tf.reshape(batch["x"], [-1, 2, 4, 1])}
"""


@pytest.mark.parametrize("passes", [True, False])
def test_training_ends_well_and_the_logs_catch_up_if_they_can(tmp_path, small_disk, passes):
    (tmp_path / "pictured.py").write_text(TASK)
    settings = {
        "train": {"batch_size": 16, "length": 12},
        "log": {"every": 1, "pictures": 4, "histograms": 4, "profile": {"after": 2, "steps": 1}},
        "checkpoint": {"every": 4},
    }
    config = write_config(tmp_path, f"{tmp_path}/pictured.py:Pictured", **settings)
    (run := Run(tmp_path / "run")).path.mkdir()
    for name in ("metrics", "tensorboard", "pictures"):
        (small_disk / name).mkdir()
        (run.path / name).symlink_to(small_disk / name)
    subprocess.run(["mount", "-o", "remount,ro", small_disk], check=True)
    job = start("run", config, "-n", 2, "--run-dir", run, env={"PYTHONPATH": str(FIXTURES)})
    if passes:
        until(run.steps, "a checkpoint", job)
        subprocess.run(["mount", "-o", "remount,rw", small_disk], check=True)
    said = finish(job).expect(0).stdout
    assert run.steps()[-1] == 12 and "the profile cannot be written" in said
    assert said.count("warning: cannot write") == 1
    assert ("not all could be written" in said) != passes
    if passes:
        events, steps = run.events("train"), [*range(1, 13)]
        assert [row["step"] for row in run.rows("train")] == steps
        assert [event.step for event in events.Scalars("loss")] == steps
        assert [event.step for event in events.Images("x")] == [4, 8, 12]
        assert len(list(run.path.glob("pictures/*/x.png"))) == 3
