"""A newcomer's first commands, as the README gives them."""

import os
import re
import shlex

import pytest

from tests.rigs.product import CHECKOUT, RINGLEADER, Run, ringleader
from tests.rigs.slurm_jobs import no_slurm, shellcheck  # noqa: F401
from tests.rigs.terminal import on_a_terminal


def commands(program):
    lines = re.findall(rf"^{program} .*", (CHECKOUT / "README.md").read_text("utf-8"), re.MULTILINE)
    return [shlex.split(line, comments=True)[1:] for line in lines]


@pytest.mark.usefixtures("no_slurm")
def test_the_readmes_commands_train_a_model_under_a_bar_without_colour(tmp_path):
    init, train, submit, runs = commands("ringleader")
    assert shlex.join(train) in ringleader(*init, cwd=tmp_path).expect(0).stdout
    code, drawn = on_a_terminal(RINGLEADER, *train, cwd=tmp_path, env={"NO_COLOR": "1"})
    assert code == 0, drawn
    (run,) = map(Run, tmp_path.glob("runs/my-model-*"))
    assert run.rows("test")[-1]["accuracy"] > 0.8  # chance is a third
    assert "━" in drawn
    assert f"tensorboard --logdir runs/{run.path.name}/tensorboard" in drawn
    assert not re.search(r"\x1b\[(\d+;)*[39]\d", drawn)

    script = ringleader(*submit, cwd=tmp_path).expect(0).stdout
    assert "#SBATCH --nodes=4" in script
    shellcheck(script)
    assert re.search(rf"{run.path.name} +finished", ringleader(*runs, cwd=tmp_path).stdout)


def make(words, folder, **programs):
    """Its set-up counts as done, in an environment whose programs are these shell scripts."""
    (folder / "bin").mkdir()
    for name, script in programs.items():
        (folder / "bin" / name).write_text(f"#!/bin/sh\n{script}\n")
        (folder / "bin" / name).chmod(0o755)
    done = [f"--old-file={target}" for target in ("setup", "demo-packages", "test-packages")]
    env = {"MAKEFLAGS": "", "PATH": f"{folder / 'bin'}:{os.environ['PATH']}"}
    return ringleader(*words, *done, f"VENV={folder}", program="make", cwd=CHECKOUT, env=env)


def test_make_demo_as_a_smoke_test_does_every_duty_on_two_ranks_and_leaves_nothing(tmp_path):
    demo, _ = commands("make")
    (empty := tmp_path / "empty").mkdir()
    smoke = shlex.join(["env", "-C", str(empty), RINGLEADER]) + ' "$@" "log.profile={}" --smoke'
    result = make(demo, tmp_path, ringleader=smoke).expect(0)
    for words in ("2 ranks on CPU", "validation:", "test:", "timeline", "the smoke test passed"):
        assert words in result.stdout
    assert not list(empty.iterdir())


@pytest.mark.parametrize(("failing", "code"), [(None, 0), ("mypy", 2), ("python", 2)])
def test_make_test_runs_lint_and_tests_and_fails_with_either(tmp_path, failing, code):
    _, test = commands("make")
    names = ("ruff", "mypy", "lint-imports", "shellcheck", "python")
    programs = {name: f'echo "ran {name} $*"; exit {int(name == failing)}' for name in names}
    said = make(test, tmp_path, **programs).expect(code).stdout
    assert "ran python -m pytest" in said and "ran mypy" in said
