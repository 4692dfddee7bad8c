"""Files that Ringleader did not write are as they were, whatever a job does around them."""

import shutil

import pytest

from tests.rigs.product import FIXTURES, Run, ringleader, write_config

TASK = """
import os
import tensorflow as tf
from ringleader.trainer import UsageError
from tasks import Smooth

class Pictured(Smooth):
    def data(self, split):
        if "NO_DATA" in os.environ:
            raise UsageError("the data is gone")
        return super().data(split)

    def pictures(self, batch):
        return {"x": tf.reshape(batch["x"], [-1, 2, 4, 1])}
"""
LATE = """
import os, pathlib
from ringleader.configs.errors import UsageError
if os.environ["WRITES"]:
    pathlib.Path(os.environ["RINGLEADER_RUN_DIR"], "results.txt").write_text("a week's work")
print("accuracy 0.93")
raise UsageError("a late mistake")
"""
OWN_CONFIG = """
import os, pathlib
import keras, numpy as np
from ringleader import trainer
trainer.init()
if "EPOCHS" not in os.environ:
    pathlib.Path(os.environ["RINGLEADER_RUN_DIR"], "config.yaml").write_text("lr: 1")
model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])
model.compile("sgd", "mse")
trainer.distribute(model)
x = np.ones((8, 1))
model.fit(x, x, 2, int(os.environ.get("EPOCHS", 1)), callbacks=[trainer.RunCallback()])
"""
# A real event file, of steps that a new run has yet to reach.
EVENTS = next((FIXTURES / "format-1" / "tensorboard" / "validation").iterdir()).read_bytes()


def plant(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def test_a_run_in_the_users_folder_goes_back_and_prunes_only_its_own(tmp_path):
    plant(tmp_path, {"pictured.py": TASK.encode()})
    for name in ("tasks.py", "problem.py"):
        shutil.copy(FIXTURES / name, tmp_path)
    settings = {
        "train": {"batch_size": 16, "length": 6},
        "log": {"every": 1, "pictures": 2, "profile": {"after": 2, "steps": 1}},
        "checkpoint": {"every": 2, "keep_last": 3, "keep_best": 0},
    }
    config = write_config(tmp_path, f"{tmp_path}/pictured.py:Pictured", **settings)
    run = Run(tmp_path / "mine")
    theirs = {
        "notes.txt": b"mine",
        "metrics/baseline.csv": b"step,loss\n100,0.5\n",
        "metrics/people.csv": b"name,role\nZo\xeb,author\n",
        "tensorboard/train/events.out.tfevents.1.laptop.v2": EVENTS,
        "tensorboard/baseline/events.out.tfevents.1.0000.ringleader": EVENTS,
        "tensorboard/profile/horovod-timeline-000000002.json": b"[]",
        "checkpoints/best.keras": b"weights",
    }
    plant(run.path, theirs)
    ringleader("run", config, "--run-dir", run).expect(0)
    assert (run.steps(), sorted(run.status()["metrics"])) == (
        [2, 4, 6],
        ["test", "train", "validation"],
    )

    later = {
        "metrics/train-copy.csv": (run.path / "metrics/train.csv").read_bytes(),
        "pictures/step-000000006/annotated.png": b"mine",
        "pictures/step-000000004/x.png": b"retouched",
        "checkpoints/step-000000002/model.onnx": b"converted",
    }
    plant(run.path, later)
    before = contents(run.path)
    for refused in (["-n", 99], ["--submit"]):
        ringleader("resume", run, "--from", 2, *refused, env={"SLURM_CONF": "/dev/null"}).expect(2)
        assert contents(run.path) == before
    result = ringleader("resume", run, "--from", 2, env={"NO_DATA": "1"}).expect(2)
    assert "the data is gone" in result.stderr
    assert run.steps() == [2, 4, 6] and not (run.path / "set-aside").exists()

    ringleader("resume", run, "--from", 2, "train.length=4", "checkpoint.keep_last=1").expect(0)
    assert run.steps() == [2, 4], "the checkpoint that holds a file of the user's is kept"
    assert run.logged_step() == 4 and not (run.path / "pictures/step-000000006/x.png").exists()
    assert (theirs | later).items() <= contents(run.path).items()


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("metrics/train.csv", b"step,loss\n1,2\n", "run quickstart --run-dir"),
        ("metrics/test.csv", b"step,epoch,examples,elapsed\n1,1,1,1\n", "run quickstart --run-dir"),
        ("model.txt", b"a linear model", "run quickstart --run-dir"),
        ("checkpoints/step-000000100/weights.pt", b"torch", "run quickstart --run-dir"),
        ("pictures/step-000000100/x.png", b"png", "run quickstart --run-dir"),
        ("lease", b"the flat's", "run script command=[ls] --run-dir"),
        ("run.json", b'{"status": "COMPLETED"}', "run quickstart --fresh --run-dir"),
        ("run.json", b'{"status": "COMPLETED"}', "resume"),
        ("job.sbatch", b"#!/bin/bash\nsrun python mine.py\n", "submit quickstart --run-dir"),
        ("scaling.csv", b"gpus,speed\n", "scale quickstart --ranks 1 --out"),
        ("study.json", b'{"trials": []}', "scale quickstart --ranks 1 --fresh --out"),
        ("report.html", b"<h1>Thesis</h1>", f"report {FIXTURES / 'format-1'} --out"),
    ],
)
def test_a_file_under_one_of_our_names_is_named_and_nothing_changes(tmp_path, name, content, words):
    plant(folder := tmp_path / "mine", {name: content})
    words = words.split()
    target = folder / name if words[0] == "report" else folder
    said = (
        ringleader(*words, target, cwd=tmp_path, env={"SLURM_CONF": "/dev/null"}).expect(2).stderr
    )
    assert f"{folder}/{name.removesuffix('/weights.pt').removesuffix('/x.png')} is in the" in said
    assert contents(tmp_path) == {f"mine/{name}": content}


@pytest.mark.parametrize("writes", ["yes", ""])
def test_a_command_that_raises_a_usage_error_late_keeps_its_results_and_its_log(tmp_path, writes):
    (tmp_path / "late.py").write_text(LATE)
    result = ringleader("run", "--", "python", "late.py", cwd=tmp_path, env={"WRITES": writes})
    assert "a late mistake" in result.expect(2).stderr
    (folder,) = tmp_path.glob("runs/*")
    assert "accuracy 0.93" in (folder / "logs" / "rank-0.log").read_text()
    assert (folder / "results.txt").exists() == bool(writes)


def test_a_command_is_refused_the_folder_of_a_training_run(tmp_path):
    run = shutil.copytree(FIXTURES / "format-1", tmp_path / "run")
    before = contents(run)
    refused = ringleader("run", "--run-dir", run, "--", "true").expect(2)
    assert "its settings changed" in refused.stderr
    assert contents(run) == before


def test_a_script_that_saves_its_own_config_yaml_in_the_run_folder_keeps_it_and_resumes(tmp_path):
    (tmp_path / "saves.py").write_text(OWN_CONFIG)
    run = Run(tmp_path / "run")
    ringleader("run", "--run-dir", run, "--", "python", "saves.py", cwd=tmp_path).expect(0)
    assert (run.status()["state"], run.status()["name"]) == ("finished", "saves")
    ringleader("resume", run, env={"EPOCHS": "2"}).expect(0)
    assert [attempt["first_step"] for attempt in run.record()["attempts"]] == [0, 4]
    assert "finished" in ringleader("runs", tmp_path).expect(0).stdout
    ringleader("report", run, "--out", tmp_path / "report.html").expect(0)
    assert (run.path / "config.yaml").read_text() == "lr: 1"


def test_a_task_is_refused_the_folder_where_a_command_saved_its_own_config_yaml(tmp_path):
    command = ("sh", "-c", "echo 'lr: 1' > run/config.yaml")
    ringleader("run", "--run-dir", "run", "--", *command, cwd=tmp_path).expect(0)
    before = contents(tmp_path)
    refusal = ringleader("run", "quickstart", "--run-dir", "run", cwd=tmp_path).expect(2)
    assert "config.yaml is in the way" in refusal.stderr and contents(tmp_path) == before


def test_a_commands_run_opens_after_a_copy_that_drops_empty_folders(tmp_path):
    """As git and object stores do."""
    command = ("sh", "-c", f"printf x >> {tmp_path}/starts")
    ringleader("run", "--run-dir", tmp_path / "run", "--", *command, cwd=tmp_path).expect(0)
    plant(copy := tmp_path / "copy", contents(tmp_path / "run"))
    assert Run(copy).status()["state"] == "finished"
    ringleader("resume", copy).expect(0)
    assert (tmp_path / "starts").read_text() == "xx"
