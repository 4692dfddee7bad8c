"""`ringleader submit -- COMMAND` on the real test cluster."""

import math
import os
import shutil
import signal

import pytest

from tests.rigs.product import CHECKOUT, until
from tests.rigs.slurm_jobs import Login, log, shellcheck

PROGRAM = """
import os, signal, socket, sys, time
from pathlib import Path
from mpi4py import MPI
import words

world = MPI.COMM_WORLD
hosts = world.gather(socket.gethostname())
if "SLURM_RESTART_COUNT" not in os.environ:
    warned = []
    signal.signal(signal.SIGUSR1, lambda *_: warned.append(True))
    Path(f"listening-{world.rank}").touch()
    while not warned:
        time.sleep(0.1)
    sys.exit(75)
if os.environ["SLURM_RESTART_COUNT"] == "1":
    sys.exit(75)
if world.rank == 0:
    Path("result").write_text(f"{words.WORD} {sys.argv[1]} {hosts}")
"""


@pytest.fixture
def login(cluster, tmp_path):
    yield Login(cluster, tmp_path / "home", task="script")
    cluster.drain_jobs()


def test_a_frozen_program_is_warned_of_the_time_limit_and_continued_when_it_asks(login):
    run, home = login.run("program"), login.home
    (home / "train.py").write_text(PROGRAM)
    (home / "words.py").write_text("WORD = 'frozen'")
    submit = ("submit", "config.yaml", "--nodes", 2, "--run-dir", run)
    login.ringleader(*submit, "--", "python", "train.py", "$(touch x) 'y'").expect(0)
    for name in ("train.py", "words.py"):
        (home / name).write_text("raise SystemExit('edited while it was queued')")
    shellcheck((run.path / "job.sbatch").read_text())
    job = login.status(run)["job_id"]

    until(lambda: len(list(home.glob("listening-*"))) == 2 or "ended" in log(run), "the ranks")
    login.slurm("scancel", "--batch", "--signal=USR1", job)

    assert login.wait(job) == "COMPLETED", log(run)
    assert (home / "result").read_text() == "frozen $(touch x) 'y' ['node1', 'node2']"
    assert "interrupted (time limit)" in log(run)
    assert "interrupted (the command exited with 75)" in log(run)
    assert login.status(run)["state"] == "finished"


def test_a_keras_script_is_stopped_and_requeued_and_finishes(login):
    run = login.run("fit")
    shutil.copy(CHECKOUT / "examples" / "fit.py", login.home)
    submit = ("submit", "config.yaml", "--nodes", 2, "--run-dir", run)
    login.ringleader(*submit, "--", "python", "fit.py", "--epochs", 12).expect(0)
    job = login.status(run)["job_id"]
    login.until_training(run)
    os.kill(run.rank_records()[1]["pid"], signal.SIGSTOP)  # or it might finish before the warning
    login.slurm("scancel", "--batch", "--signal=USR1", job)
    until(lambda: list(run.path.glob("jobs/*.yield")), "the time warning")
    os.kill(run.rank_records()[1]["pid"], signal.SIGCONT)

    assert login.wait(job) == "COMPLETED", log(run)
    first, second = run.record()["attempts"]
    assert (first["exit"], second["exit"], second["first_step"]) == (75, 0, first["step"])
    status = login.status(run)
    assert (status["state"], status["step"]) == ("finished", 12 * math.ceil(4000 / 128))
    assert status["best"]["value"] > 0.9 and (login.home / "rings.keras").exists()
