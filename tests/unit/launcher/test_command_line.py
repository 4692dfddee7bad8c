"""What the commands answer without starting ranks."""

import json
import re
import shlex
import shutil
import sys

import pytest

from ringleader.launcher.cli.app import make_app
from tests.rigs.product import FIXTURES, Run, ringleader, write_config


@pytest.fixture
def finished(tmp_path):
    """A finished run, and the command that made it."""
    run = Run(shutil.copytree(FIXTURES / "format-1", tmp_path / "runs" / "done"))
    config = write_config(
        tmp_path, train={"batch_size": 16, "length": 12, "optimizer": {"lr": 0.01}}
    )
    return run, ("run", config, "--run-dir", run)


@pytest.mark.parametrize("arguments", [["--help"], ["run", "quickstart", "sed=1"]])
def test_help_and_schema_errors_load_nothing_heavy(arguments):
    result = ringleader(
        "-X", "importtime", "-m", "ringleader.launcher", *arguments, program=sys.executable
    )
    loaded = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    assert "typer" in loaded
    assert not loaded & {"tensorflow", "numpy", "mpi4py", "matplotlib", "jinja2"}


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["run", "quickstart", "train.bach_size=1"], "did you mean batch_size?"),
        (["run", "quickstrat"], "did you mean quickstart?"),
        (["run", "quickstart", "task=nowhere.py:Task"], "there is no file"),
        (["run", "quickstart", "-n", 200], "200 ranks need at least 200 examples"),
        (["run", "quickstart", "-n", 0], "--ranks"),
        (["status", "."], "is not a run folder"),
    ],
)
def test_bad_usage_exits_2_and_writes_nothing(tmp_path, arguments, words):
    assert words in ringleader(*arguments, cwd=tmp_path).expect(2).stderr
    assert not list(tmp_path.iterdir())


def test_a_dry_run_prints_only_the_command(tmp_path):
    text = "description=it's $(here)"
    result = ringleader("run", "quickstart", text, "-n", 3, "--dry-run", cwd=tmp_path).expect(0)
    (line,) = result.stdout.splitlines()
    words = shlex.split(line)
    assert (words[0].rpartition("/")[2], *words[1:3]) == ("mpirun", "-np", "3")
    assert words[-8:-3] == ["-m", "ringleader.trainer", "quickstart", text, "--run-dir"]
    assert not list(tmp_path.iterdir())


def test_a_run_never_overwrites_a_users_config(tmp_path):
    config = write_config(tmp_path)
    before = config.read_text()
    assert "not a run's" in ringleader("run", config, "--run-dir", tmp_path).expect(2).stderr
    assert config.read_text() == before


def test_changed_mathematics_is_refused_with_the_difference(finished):
    _, command = finished
    stderr = ringleader(*command, "train.optimizer.lr=0.5").expect(2).stderr
    assert "train.optimizer.lr: was 0.01, now 0.5" in stderr


def test_a_finished_run_warns_of_changed_source(finished, tmp_path):
    _, command = finished
    (tmp_path / "tasks.py").write_text("# edited\n")
    result = ringleader(*command, f"task={tmp_path}/tasks.py:Smooth").expect(0)
    assert "already finished" in result.stdout
    assert "tasks.py has changed" in result.stderr


def test_runs_logs_status_and_stop_read_a_finished_run(finished, tmp_path):
    run, _ = finished
    (listed,) = json.loads(ringleader("runs", "--json", cwd=tmp_path).expect(0).stdout)
    assert listed == run.status()
    assert "runs/done  finished  12" in ringleader("runs", cwd=tmp_path).stdout
    assert "rank 1 of 2" in ringleader("logs", run, "--rank", 1, "-f").expect(0).stdout
    assert "finished" in ringleader("status", run).expect(0).stdout
    assert "nothing to stop" in ringleader("stop", run).expect(0).stdout


def test_help_names_values_and_lists_choices_but_shows_no_types(capsys):
    for name in ("submit", "export"):
        make_app([name])([name, "--help"], standalone_mode=False)
    shown = capsys.readouterr().out
    assert "[OPTIONS] CONFIG [key=value]...\n" in shown and "--account ACCOUNT" in shown
    assert not re.search("<(str|int|list|bool)", shown) and "savedmodel|keras" in shown
