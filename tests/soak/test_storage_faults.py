"""Real training and its results on a storage that is read-only, renamed or damaged."""

import os
import shutil
import subprocess

import pytest

from tests.rigs.product import FIXTURES, Run, finish, ringleader, start, until, write_config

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


def test_a_table_that_stalls_past_the_watchdog_stops_neither_steps_nor_saves(tmp_path, numpy_ranks):
    settings = {"log": {"every": 1}, "watchdog": {"timeout": "10 s"}, "checkpoint": {"every": 50}}
    config = write_config(tmp_path, train={"batch_size": 16, "length": 300}, **settings)
    run = Run(tmp_path / "run")
    job = start("run", config, "-n", 2, "--run-dir", run, env=numpy_ranks | {"PACE": "0.05"})
    until(run.logged_step, "a row", job)
    os.mkfifo(tmp_path / "stalled")  # opening it never returns
    (tmp_path / "stalled").replace(run.path / "metrics" / "train.csv")
    said = finish(job).expect(0).stdout
    assert said.count("warning: cannot write") == 1 and "not all could be written" in said
    assert run.steps()[-1] == run.rows("validation")[-1]["step"] == 300


def test_a_folder_renamed_under_a_job_is_named_and_leaves_no_stray(tmp_path, numpy_ranks):
    config = write_config(tmp_path, train={"batch_size": 16, "length": 10**6}, log={"every": 1})
    run, env = Run(tmp_path / "old"), numpy_ranks | {"PACE": "0.05"}
    job = start("run", config, "-n", 2, "--run-dir", run, env=env)
    until(run.logged_step, "a row", job)
    run.path.rename(tmp_path / "new")
    assert f"from {run} to {tmp_path / 'new'}" in finish(job).expect(1).stderr
    assert "renamed" in Run(tmp_path / "new").status()["failure"]["cause"]
    assert not run.path.exists()


def test_export_and_evaluate_need_only_a_whole_checkpoint(tmp_path):
    run = Run(shutil.copytree(FIXTURES / "format-1", tmp_path / "run"))
    emptied = ["run.json", "config.yaml", "checkpoints/step-000000012/state.safetensors"]
    for path in (*(run.path / name for name in emptied), *run.path.glob("jobs/*.launch.json")):
        path.write_bytes(b"")
    task = f"task={FIXTURES}/tasks.py:Smooth"
    exported = ringleader("export", run, task).expect(0)
    assert "exported step 8" in exported.stdout and "so it is skipped" in exported.stderr
    (expected,) = (row["loss"] for row in run.rows("validation") if row["step"] == 8)
    scored = ringleader("evaluate", run, task, "--split", "validation").expect(0).stdout
    assert f"step 8: loss {expected:.4f}"[:-1] in scored
