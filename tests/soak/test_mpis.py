"""Open MPI 5 and MPICH from conda-forge, each with a Horovod of its own. The system's stays."""

import os
import signal
from functools import partial

import psutil
import pytest

from ringleader.launcher.setup import cache
from tests.fixtures.horovod.environments import Environment
from tests.rigs.hosts import INTERFACE
from tests.rigs.product import CHECKOUT, finish, ringleader, until
from tests.rigs.slurm_jobs import NOISY, Login, log
from tests.rigs.stacks import from_conda, stacks, train_quickstart_and_fit
from tests.slurm.conftest import cluster

__all__ = ["cluster", "stacks"]

PACKAGES = {"Open MPI v5": "openmpi=5", "MPICH": "mpich"}
# These count messages with Open MPI 4's own monitoring.
MONITORED = "around_the_ring or two_runs_on_three_ranks"


@pytest.fixture(scope="module", params=PACKAGES)
def mpi(request, stacks, tmp_path_factory):
    """The library's name, and the options with which the product is started on it."""
    home = from_conda(stacks / PACKAGES[request.param].replace("=", "-"), PACKAGES[request.param])
    environment = Environment(tmp_path_factory.mktemp("mpi") / "venv")
    variables = {  # what `module load` would set
        "PATH": f"{home / 'bin'}{os.pathsep}{os.environ['PATH']}",
        "LD_LIBRARY_PATH": str(home / "lib"),
        **{f"{kind}_CC": "cc" for kind in ("MPICH", "OMPI")},
        **{f"{kind}_CXX": "c++" for kind in ("MPICH", "OMPI")},
        "XDG_CACHE_HOME": str(cache.folder().parents[1]),
        # MPICH's traffic, on this machine and in the test cluster.
        "UCX_NET_DEVICES": "lo",
        "FI_TCP_IFACE": "lo",
    }
    output = environment.run("install.setup(print)", **variables)
    assert "is set up: it passed a 2-rank all-reduce" in output, output
    program = environment.python.with_name("ringleader")
    program.write_text(f'#!/bin/sh\nexec "{environment.python}" -P -m ringleader.launcher "$@"\n')
    program.chmod(0o755)
    return request.param, {"program": program, "env": variables}


def test_the_quickstart_and_fit_train(mpi, tmp_path):
    name, options = mpi
    assert name in train_quickstart_and_fit(partial(ringleader, **options), tmp_path)["mpi"]


def test_ranks_compute_what_one_would(mpi, tmp_path):
    _, options = mpi
    tests = ("tests/ranks/test_equivalence.py", "-k", f"not ({MONITORED})", "--basetemp", tmp_path)
    python = options["program"].with_name("python")
    ringleader("-m", "pytest", *tests, program=python, env=options["env"], cwd=CHECKOUT).expect(0)


@pytest.mark.parametrize("place", [("-n", 2), ("-H", "node1,node2")], ids=["here", "over ssh"])
def test_every_way_to_stop_saves_and_the_run_ends_as_an_unbroken_one(mpi, cluster, tmp_path, place):
    login, options = on_cluster(mpi, cluster, tmp_path)
    unbroken, run = login.run("unbroken"), login.run("stopped")
    login.ringleader("run", "config.yaml", *place, "--run-dir", unbroken, **options).expect(0)
    slow = options | {"env": options["env"] | {"PACE": "0.1"}}

    def to_mpirun(launcher):
        below = psutil.Process(launcher.pid).children(recursive=True)
        mpirun = next(x for x in below if x.name() in ("mpirun", "mpiexec", "prterun"))
        mpirun.send_signal(signal.SIGUSR1)

    stops = [
        (lambda launcher: launcher.send_signal(signal.SIGINT), 130),
        (lambda launcher: login.ringleader("stop", run, **options).expect(0), 130),
        (to_mpirun, 75),
        (lambda launcher: launcher.kill(), -signal.SIGKILL),
    ]
    for attempt, (stop, code) in enumerate(stops, 1):
        launcher = login.start("run", "config.yaml", *place, "--run-dir", run, **slow)
        trained = until_training(run, attempt, launcher)
        stop(launcher)
        finish(launcher).expect(code)
        until(lambda: not run.processes(), "the last process", timeout=60)
        assert run.steps()[-1] >= trained and run.record()["attempts"][-1]["exit"] in (75, 130)
    login.ringleader("resume", run, **options).expect(0)
    assert run.manifest()["weights_sha256"] == unbroken.manifest()["weights_sha256"]
    assert len(set(run.record()["attempts"][-1]["hosts"])) == (1 if place[0] == "-n" else 2)


def test_a_submitted_job_is_warned_saves_and_is_requeued(mpi, cluster, tmp_path):
    login, options = on_cluster(mpi, cluster, tmp_path)
    run, options["env"]["PACE"] = login.run("queued"), "0.05"
    login.ringleader("submit", "config.yaml", "--nodes", 2, "--run-dir", run, **options).expect(0)
    job, trained = login.status(run)["job_id"], login.until_training(run)
    login.slurm("scancel", "--batch", "--signal=USR1", job)
    assert login.wait(job) == "COMPLETED", log(run)
    first, second = run.record()["attempts"]
    assert trained <= first["step"] == second["first_step"] < second["step"]
    assert mpi[0] in second["versions"]["mpi"] and second["hosts"] == ["node1", "node2"]


def on_cluster(mpi, cluster, folder):
    options = mpi[1]
    network = dict.fromkeys(("UCX_NET_DEVICES", "FI_TCP_IFACE"), INTERFACE)
    return Login(cluster, folder / "home", **NOISY), options | {"env": options["env"] | network}


def until_training(run, attempt, launcher):
    def logged():
        attempts = run.record()["attempts"] if (run.path / "run.json").exists() else []
        return (
            len(attempts) == attempt
            and run.logged_step() > attempts[-1]["first_step"]
            and run.logged_step()
        )

    return until(logged, f"attempt {attempt} to train", launcher)
