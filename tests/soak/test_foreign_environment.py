"""TensorFlow 2.15 with a stock Horovod on Python 3.10, bare and in a real Apptainer container.

The launcher's own environment has no Horovod, and must not get one.
"""

import pytest

from tests.fixtures.horovod.environments import Environment
from tests.rigs.product import FIXTURES, Run, ringleader, until
from tests.rigs.slurm_jobs import Login, log
from tests.rigs.stacks import Venv, from_conda, stacks
from tests.slurm.conftest import cluster

__all__ = ["cluster", "stacks"]

SCRIPT = FIXTURES / "horovod" / "foreign.py"


@pytest.fixture(scope="module")
def foreign(stacks):
    python = from_conda(stacks / "python-3.10", "python=3.10") / "bin" / "python"
    venv = Venv(stacks / "tensorflow-2.15", "tensorflow-cpu==2.15.*", python=python)
    return venv.with_stock_horovod()


@pytest.fixture(params=["bare", "container"])
def python(request, foreign, stacks, tmp_path):
    """The words that start the foreign Python."""
    if request.param == "bare":
        return [foreign.python]
    apptainer = from_conda(stacks / "apptainer", "apptainer") / "bin" / "apptainer"
    # An image that has only the system's libraries, that environment and the test's folder.
    binds = ["/usr", "/etc", "/var", "/run", str(stacks), str(tmp_path)]
    for name in (*binds, "/proc", "/sys", "/dev", "/tmp", "/root"):
        (tmp_path / "image" / name[1:]).mkdir(parents=True, exist_ok=True)
    for name in ("bin", "lib", "lib64"):
        (tmp_path / "image" / name).symlink_to(f"usr/{name}")
    options = ("--no-privs", "--no-home", "--bind", ",".join(binds))
    return [apptainer, "exec", *options, tmp_path / "image", foreign.python]


@pytest.fixture
def launcher(tmp_path):
    environment = Environment(tmp_path / "launcher")
    yield {"program": environment.python}
    assert not list(environment.packages.glob("horovod*"))


def test_it_trains_with_a_log_for_each_rank_and_a_failure_names_its_rank(
    python, launcher, tmp_path
):
    (tmp_path / "train.py").write_text(SCRIPT.read_text())

    def launch(how):
        words = ("-m", "ringleader.launcher", "run", "-n", 2, "--run-dir", how, "--", *python)
        return ringleader(*words, "train.py", how, cwd=tmp_path, **launcher)

    assert "learnt 2.00 -1.00" in launch("finish").expect(0).stdout
    second = (tmp_path / "finish" / "logs" / "rank-1.log").read_text()
    assert "rank 1 of 2: Python 3.10, TensorFlow 2.15" in second
    launch("fail").expect(1)
    failure = Run(tmp_path / "fail").status()["failure"]
    assert failure["rank"] == 1 and "ValueError: a mistake of the user's" in failure["details"]


def test_under_slurm_it_is_warned_requeued_and_finishes(python, launcher, cluster, tmp_path):
    login = Login(cluster, tmp_path / "home", task="script")
    (login.home / "train.py").write_text(SCRIPT.read_text())
    run = login.run("foreign")
    words = ("-m", "ringleader.launcher", "submit", "config.yaml", "--nodes", 2, "--run-dir", run)
    login.ringleader(*words, "--", *python, "train.py", "wait", **launcher).expect(0)
    job = login.status(run)["job_id"]
    until(lambda: len(list(run.path.glob("ready-*"))) == 2 or "ended" in log(run), "the ranks")
    assert "ended" not in log(run), log(run)
    login.slurm("scancel", "--batch", "--signal=USR1", job)
    assert login.wait(job) == "COMPLETED", log(run)
    assert "interrupted (time limit)" in log(run) and "learnt 2.00 -1.00" in log(run)
