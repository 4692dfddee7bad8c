"""`ringleader run -- COMMAND`, with programs that know nothing of Ringleader."""

import json
import os
import signal
import textwrap

import pytest

from tests.rigs.product import Run, finish, ringleader, start, until

PREAMBLE = """
import json, os, signal, sys, time
from pathlib import Path
from mpi4py import MPI
world = MPI.COMM_WORLD
rank = world.rank
"""


@pytest.fixture
def launch(tmp_path):
    def launch(code, *options, arguments=(), ranks=2):
        (tmp_path / "train.py").write_text(PREAMBLE + textwrap.dedent(code))
        words = ["run", "-np", ranks, "--run-dir", tmp_path / "run", *options]
        return start(*words, "python", "train.py", *arguments, cwd=tmp_path)

    return launch


@pytest.fixture
def run(tmp_path):
    return Run(tmp_path / "run")


def test_a_program_gets_its_arguments_cores_and_horovodruns_settings(launch, run, tmp_path):
    code = """
    names = [n for n in os.environ if n.startswith(("HOROVOD", "OMP_", "OMPI_MCA_mpi_y", "MINE"))]
    seen = {"argv": sys.argv, "name": __name__, "env": {n: os.environ[n] for n in names}}
    seen["cpus"] = world.gather(sorted(os.sched_getaffinity(0)))
    print(json.dumps(seen) if rank == 0 else "from the second rank")
    """
    arguments = ["-n", "7", "--", "a b", "$(touch x)", "k=v", "1e-3", "", "é\n'\"", "--verbose"]
    flags = ["--fusion-threshold-mb", "2", "--cycle-time-ms=0.5", "--network-interface", "lo"]
    flags += ["--mpi-args=-x MINE=1 --bind-to none -mca pml ob1", "--timeline-filename", "t.json"]
    result = finish(launch(code, *flags, arguments=arguments)).expect(0)
    seen = json.loads(result.stdout.splitlines()[0])
    assert (seen["argv"], seen["name"]) == (["train.py", *arguments], "__main__")
    expected = {
        "HOROVOD_FUSION_THRESHOLD": str(2 * 1024 * 1024),
        "HOROVOD_CYCLE_TIME": "0.5",
        "HOROVOD_TIMELINE": str(tmp_path / "t.json"),
        "OMPI_MCA_mpi_yield_when_idle": "1",
        "MINE": "1",
    }
    assert expected.items() <= seen["env"].items()
    if len(os.sched_getaffinity(0)) > 1:
        assert set(seen["cpus"][0]).isdisjoint(seen["cpus"][1])
    assert "second rank" not in result.output
    assert "from the second rank" in (run.path / "logs" / "rank-1.log").read_text()
    assert (run.status()["state"], run.status()["world_size"]) == ("finished", 2)


@pytest.mark.parametrize(
    ("fault", "kind", "cause", "details"),
    [
        ("1 / 0", "error", "ZeroDivisionError", 'train.py", line'),
        ("print('last words'); sys.exit(3)", "exit", "code 3", "last words"),
        ("os.kill(os.getpid(), signal.SIGKILL)", "killed", "SIGKILL", ""),
    ],
)
def test_the_rank_at_fault_is_named_while_the_other_waits(launch, run, fault, kind, cause, details):
    code = f"""
    with open(f"starts-{{rank}}", "a") as file:
        file.write("x")
    world.Barrier()
    if rank == 1:
        {fault}
    world.Barrier()
    """
    result = finish(launch(code)).expect(1)
    failure = run.status()["failure"]
    assert (failure["rank"], failure["kind"], failure["step"]) == (1, kind, None)
    assert cause in failure["cause"] and details in failure["details"]
    assert "rank 1" in result.stderr and not run.processes()
    assert (run.path.parent / "starts-0").read_text() == "x", "it may not be started from nothing"


def test_exit_75_is_continued_but_not_for_ever(launch, run):
    code = """
    marks = Path(f"marks-{rank}")
    marks.write_text(marks.read_text() + "x" if marks.exists() else "x")
    sys.exit(0 if marks.read_text() == "xx" else 75)
    """
    finish(launch(code, ranks=1)).expect(0)
    result = finish(launch(code, ranks=1)).expect(75)
    assert (run.path.parent / "marks-0").read_text() == "x" * (2 + 3)
    assert "not restarting" in result.stderr


def test_a_stop_reaches_every_rank_as_sigterm_and_resume_starts_the_command_again(launch, run):
    code = """
    saved = Path(f"saved-{rank}")
    if saved.exists():
        sys.exit()
    def save(*_):
        time.sleep(2)  # longer than mpirun would wait
        saved.touch()
        sys.exit(75)
    signal.signal(signal.SIGTERM, save)
    Path(f"ready-{rank}").touch()
    time.sleep(600)
    """
    process, folder = launch(code), run.path.parent
    until(lambda: len(list(folder.glob("ready-*"))) == 2, "both ranks", process)
    assert run.status()["state"] == "running"
    process.send_signal(signal.SIGINT)
    finish(process).expect(130)
    assert len(list(folder.glob("saved-*"))) == 2
    assert (run.status()["state"], run.status()["stop_reason"]) == ("stopped", "Ctrl-C")
    ringleader("resume", run).expect(0)


def test_any_other_program_runs_in_a_folder_named_after_it(tmp_path):
    (tmp_path / "go.sh").write_text('echo "rank $OMPI_COMM_WORLD_RANK: $1" >&2; exit "$1"\n')
    result = ringleader("run", "-n", 2, "--", "bash", "go.sh", 0, cwd=tmp_path).expect(0)
    assert "rank 0: 0" in result.stdout and len(list(tmp_path.glob("runs/go-*"))) == 1
    assert "code 4" in ringleader("run", "--", "bash", "go.sh", 4, cwd=tmp_path).expect(1).stderr


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("-np 2 --gloo python train.py", "horovodrun's --gloo is not supported"),
        ("--min-np=2 python train.py", "--min-np"),
        ("-np 2 python trian.py", "there is no file trian.py"),
        ("-np 2 train.py", "did you mean `python train.py`"),
        ("-- no-such-program", "no-such-program is not a program"),
        ("-n 2 --", "a command must follow"),
        ("script", "`run -- COMMAND`"),
        ("--smoke -- python train.py", "needs a task"),
        ("--mpi-args ' python train.py", "--mpi-args: no closing quotation"),
    ],
)
def test_a_mistake_is_refused_and_writes_nothing(tmp_path, words, message):
    (tmp_path / "train.py").touch()
    assert message in ringleader("run", *words.split(), cwd=tmp_path).expect(2).stderr
    assert not (tmp_path / "runs").exists()


def test_ssh_gets_the_port_and_the_timeout(tmp_path):
    words = ["-H", "a:1,b:1", "-p", "2222", "--start-timeout", "40", "--dry-run", "python", "x.py"]
    assert "-p 2222 -o BatchMode=yes -o ConnectTimeout=30" in ringleader("run", *words).stdout
