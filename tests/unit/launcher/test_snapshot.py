"""Freezing the user's code."""

import json
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest

from ringleader.configs.errors import UsageError
from ringleader.configs.identity import run_hash
from ringleader.configs.loader import load
from ringleader.launcher.api.preparation import Preparation
from ringleader.launcher.api.resume import resumed_job
from ringleader.launcher.backends.slurm import entries
from ringleader.launcher.jobs import project, snapshot
from ringleader.launcher.jobs.job import training_job
from ringleader.launcher.target import Target

FILES = {
    "config.yaml": "task: tasks/task.py:T\npaths: {data: images}",
    "tasks/task.py": "import lib.model",
    "tasks/labels.txt": "cat",
    "tasks/table.npz": "data",
    "lib/model.py": "print('as submitted')",
    "images/1.png": "data",
    "cache/big.bin": "data",
    "env/pyvenv.cfg": "",
    ".env": "a secret",
    ".gitignore": "cache/\nruns/\n",
}


@pytest.fixture
def home(tmp_path, monkeypatch):
    home = tmp_path / "it's: a project"
    for name, text in FILES.items():
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text(text)
    monkeypatch.chdir(home)
    monkeypatch.setattr(sys, "path", [p for p in sys.path if p.startswith(sys.prefix)])
    return home


def submitted(name="first", *overrides):
    job = training_job("config.yaml", overrides, "runs/one")
    Preparation(job).make()
    record = entries.open_job(job, name, 1, ())
    record.model_copy(update={"pid": None}).write(job.folder.job_record(name))
    return job, snapshot.current(job.folder)


def real_files(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and not path.is_symlink())
    return {str(path.relative_to(folder)) for path in files}


def git(*arguments):
    identity = ("-c", "user.name=t", "-c", "user.email=t@example.org", "-c", "commit.gpgsign=false")
    return subprocess.check_output(["git", *identity, *arguments], text=True).strip()


def test_code_is_copied_with_its_edits_and_data_is_not(home):
    git("init", "-q")
    git("add", "lib")
    git("commit", "-qm", "Start")
    (home / "lib/model.py").write_text("uncommitted")
    submitted()
    _, frozen = submitted("second")
    code = frozen.path / "project"
    assert real_files(code) == {"config.yaml", "tasks/task.py", "tasks/labels.txt", "lib/model.py"}
    assert (code / "lib/model.py").read_text() == "uncommitted"
    assert (code / "tasks/table.npz").read_text() == (code / "cache/big.bin").read_text() == "data"
    assert not (code / "runs").exists()
    assert (frozen.path.with_name("first") / "project/lib/model.py").is_file()
    contents = json.loads((frozen.path / "snapshot.json").read_text())
    assert contents["git_commit"] == git("rev-parse", "HEAD") + "-dirty"
    assert contents["packages"]["pytest"] == version("pytest")


@pytest.mark.parametrize("task", ["tasks/task.py:T", "tasks.task:T"])
def test_a_rank_imports_the_frozen_code_and_stays_in_the_callers_folder(home, task):
    job, frozen = submitted("first", f"task={task}")
    (home / "lib/model.py").write_text("print('edited')")
    command = [sys.executable, *job.frozen(["-m", "tasks.task"], frozen.path)]
    assert subprocess.check_output(command, text=True) == "as submitted\n"
    assert run_hash(load(job.folder.job_config("first")).config) == run_hash(job.loaded.config)
    assert not list(frozen.path.rglob("*.pyc"))


def test_packages_on_pythonpath_are_frozen_too(home, tmp_path):
    (tmp_path / "shared/tools").mkdir(parents=True)
    for name in ("tools/__init__.py", "notes.txt"):
        (tmp_path / "shared" / name).touch()
    sys.path.append(str(tmp_path / "shared"))
    _, frozen = submitted()
    assert real_files(frozen.import_path[-1]) == {"tools/__init__.py"}


def test_an_oversized_snapshot_is_refused_by_its_largest_files(home):
    with (home / "lib/dump.bin").open("wb") as file:
        file.truncate(project.MAX_BYTES + 1)
    with pytest.raises(UsageError, match=r"largest are:\n +50.0 MB .*lib/dump.bin\n"):
        submitted()
    submitted("first", "paths.dump=lib/dump.bin")


def resumed(folder, *overrides):
    """The job that `resume` would start on this host."""
    return resumed_job(folder, overrides, Target(ranks=1))[0]


def test_resume_uses_the_snapshot_even_after_the_folder_has_moved(home):
    job, _ = submitted()
    (home / "tasks/task.py").unlink()
    moved = type(job.folder)(job.folder.path.rename(home / "runs/moved"))
    again = resumed(moved)
    assert again.code == moved.code / "first"
    assert load(again.source[0]).config.task == f"{again.code}/project/tasks/task.py:T"
    assert str(again.code) in again.command()


def test_after_a_local_run_resume_uses_the_users_own_files(home):
    job, _ = submitted()
    Preparation(job).make()
    again = resumed(job.folder)
    assert again.code is None
    assert Path(again.loaded.config.task).parent == home / "tasks"
