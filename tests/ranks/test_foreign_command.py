"""A command whose Python has nothing of Ringleader. tests/soak has one with a stock Horovod."""

import sys
import venv

import pytest

from tests.fixtures.horovod.environments import Environment
from tests.rigs.product import Run, ringleader

# The sleeps stand for a collective, and for MPI_Finalize, which would wait for it.
FAILING = """
import atexit, importlib.util, os, subprocess, sys, time
assert importlib.util.find_spec("ringleader") is None and sys.path[0] == os.getcwd()
print(subprocess.getoutput("command -v python"))
atexit.register(time.sleep, 600)
if os.environ["OMPI_COMM_WORLD_RANK"] == "0":
    time.sleep(600)
1 / 0
"""


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    venv.create(folder := tmp_path_factory.mktemp("foreign") / "an env", symlinks=True)
    return folder / "bin" / "python"


def test_its_failure_gets_a_verdict_although_it_would_never_exit(python, tmp_path):
    (tmp_path / "train.py").write_text(FAILING)
    ringleader("run", "-n", 2, "--run-dir", "run", python, "train.py", cwd=tmp_path).expect(1)
    run = Run(tmp_path / "run")
    failure = run.status()["failure"]
    assert (failure["rank"], failure["cause"]) == (1, "ZeroDivisionError: division by zero")
    assert "1 / 0" in failure["details"] and "runpy" not in failure["details"]
    assert str(python) in (run.path / "logs" / "rank-1.log").read_text()
    assert not run.processes()


@pytest.mark.parametrize(
    ("command", "builds"),
    [
        ("{python} -c pass", False),
        ("true", False),
        ("bash activating.sh", False),
        ("env A=1 {python} -c pass", False),
        ("python -c pass", True),
        ("env A=1 python3 -c pass", True),
        ("bash plain.sh", True),
        ("bash own.sh", True),
    ],
)
def test_horovod_is_set_up_only_for_a_command_that_would_use_it(python, tmp_path, command, builds):
    (tmp_path / "activating.sh").write_text(f"source '{python.parent}/activate'\npython -c pass")
    (tmp_path / "plain.sh").write_text("# no module load, no docker here\npython -c pass")
    bare = Environment(tmp_path / "venv", without=("tensorflow",))  # so a set-up fails at once
    (tmp_path / "own.sh").write_text("source venv/bin/activate\npython -m package.module")
    words = [word.format(python=python) for word in command.split()]
    launcher = ("-m", "ringleader.launcher", "run", "--", *words)
    result = ringleader(*launcher, program=bare.python, cwd=tmp_path, env=bare.variables)
    assert ("has no Horovod yet" in result.expect(int(builds)).stderr) == builds


def test_python_is_said_to_be_ours_while_another_environment_is_active(python, tmp_path):
    active = {"VIRTUAL_ENV": str(python.parents[1])}
    code = "import sys; print(sys.prefix)"
    result = ringleader("run", "--", "python", "-c", code, cwd=tmp_path, env=active).expect(0)
    assert sys.prefix in result.stdout and f"write {python}" in result.stderr


def test_a_keras_2_spelling_gets_a_verdict_that_says_how_to_run_it(tmp_path):
    code = "import tensorflow as tf; tf.keras.optimizers.legacy.Adam()"
    result = ringleader("run", "--", "python", "-c", code, cwd=tmp_path).expect(1)
    assert "run it with TF_USE_LEGACY_KERAS=1" in result.stderr
