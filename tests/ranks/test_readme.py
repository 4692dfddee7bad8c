"""A newcomer's first commands, as the README gives them."""

import re
import shlex
import subprocess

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
    assert not re.search(r"\x1b\[(\d+;)*[39]\d", drawn)

    script = ringleader(*submit, cwd=tmp_path).expect(0).stdout
    assert "#SBATCH --nodes=4" in script
    shellcheck(script)
    assert re.search(rf"{run.path.name} +finished", ringleader(*runs, cwd=tmp_path).stdout)


def test_the_readmes_targets_run_the_quickstart_and_the_tests():
    demo, test = (
        subprocess.check_output(["make", "--dry-run", *words], cwd=CHECKOUT, text=True)
        for words in commands("make")
    )
    assert "run quickstart -n 2" in demo and "-m pytest" in test
