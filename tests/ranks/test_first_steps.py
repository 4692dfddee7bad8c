"""What a newcomer tries first."""

import os
import pty
import subprocess
from contextlib import suppress

import numpy as np

from tests.rigs.product import CHECKOUT, RINGLEADER, Run, ringleader

EXAMPLE = CHECKOUT / "examples" / "regression.yaml"


def write_data(folder):
    random = np.random.default_rng(0)
    for split, count in (("train", 640), ("validation", 50)):
        x = random.normal(size=(count, 8))  # float64, as NumPy makes it
        np.savez(folder / f"{split}.npz", x=x, y=x @ np.arange(8) / 4)


def test_the_example_task_learns_and_fresh_keeps_the_old_run(tmp_path):
    write_data(tmp_path)
    command = ("run", EXAMPLE, "paths.data=$HERE")
    options = {"cwd": tmp_path, "env": {"HERE": str(tmp_path)}}
    ringleader(*command, **options).expect(0)
    (run,) = map(Run, (tmp_path / "runs").glob("regression-*"))
    first = run.status()
    assert first["metrics"]["validation"]["mae"] < 0.01
    assert first["world_size"] == 1

    ringleader(*command, "train.length=3", "--fresh", **options).expect(0)
    (old,) = map(Run, (tmp_path / "runs").glob("*.old-*"))
    assert (run.steps(), old.status()["weights_sha256"]) == ([3], first["weights_sha256"])


def test_a_mistake_that_only_the_task_can_see_has_its_line_and_leaves_nothing(tmp_path):
    config = tmp_path / "run.yaml"
    config.write_text("extends: quickstart\nparams:\n  hiden: 3\n")
    for command in ("check", "run"):
        result = ringleader(command, config.name, cwd=tmp_path).expect(2)
        assert "run.yaml:3: unknown key params.hiden; did you mean hidden?" in result.stderr
        assert list(tmp_path.iterdir()) == [config]


def test_the_quickstart_learns_under_a_progress_bar(tmp_path):
    ours, theirs = pty.openpty()
    command = [RINGLEADER, "run", "quickstart", "train.length=250", "-n", "2", "--run-dir", "run"]
    env = os.environ | {"TERM": "xterm", "COLUMNS": "100"}
    with subprocess.Popen(command, cwd=tmp_path, stdout=theirs, stderr=theirs, env=env) as process:
        os.close(theirs)
        screen = b""
        with suppress(OSError):  # a terminal ends with an error, not an empty read
            while chunk := os.read(ours, 1 << 16):
                screen += chunk
    os.close(ours)
    assert process.returncode == 0, screen.decode()
    assert "━" in screen.decode() and "100%" in screen.decode()
    assert "tensorboard --logdir run/tensorboard" in screen.decode()
    assert Run(tmp_path / "run").rows("test")[-1]["accuracy"] > 0.8


def test_a_smoke_test_does_every_duty_and_leaves_nothing(tmp_path):
    result = ringleader("run", "quickstart", "log.profile={}", "--smoke", cwd=tmp_path).expect(0)
    for words in ("validation:", "test:", "timeline", "the smoke test passed"):
        assert words in result.stdout
    assert not list(tmp_path.iterdir())
