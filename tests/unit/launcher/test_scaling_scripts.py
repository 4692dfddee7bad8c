"""What a scaling study knows of a script without running it, and what it reads from its batches."""

import pytest

from ringleader.cluster.guard.heartbeat import Heartbeat
from ringleader.cluster.program.policy import MeasuredScriptPolicy
from ringleader.cluster.run.records import Failure
from ringleader.configs.errors import UsageError
from ringleader.configs.loader import load
from ringleader.launcher.cli.command_line import rewrite
from ringleader.launcher.commands.scale.plan import Study
from ringleader.launcher.commands.scale.scripts import mode_of
from ringleader.launcher.target import Target


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "train.py").write_text("import fitting")
    (tmp_path / "fitting.py").write_text("model.fit(callbacks=[trainer.RunCallback()])")
    (tmp_path / "sizes.yaml").write_text("batch: 8")
    return tmp_path


def study(*arguments, script="train.py"):
    source = tuple(rewrite(["--", "python", script, "--settings=sizes.yaml", *arguments], ()))
    loaded = load(source[0], source[1:])
    return Study(loaded, source, Target(), [1, 1024], None, 1, 1, 1, "study")


def begun():
    first = study()
    first.record_terms()
    folder = first.trials()[0].job.folder
    folder.path.mkdir(parents=True)
    return first, folder


@pytest.mark.parametrize(
    ("batches", "mode"),
    [
        ({1: 1, 2: 2, 4: 4}, "weak"),
        ({15: 120, 16: 128}, "weak"),
        ({1: 100, 3: 99, 8: 96}, "strong"),
        ({1: 64, 2: 128, 4: 128}, None),
        ({4: 64}, None),
    ],
)
def test_the_mode_follows_from_the_global_batches(batches, mode):
    assert mode_of(batches) == mode


def test_a_program_without_a_run_callback_is_refused_before_it_runs(project):
    assert len(study().trials()) == 2  # although the default batch is smaller than 1024
    (project / "fitting.py").write_text("model.fit()  # to do: RunCallback")
    with pytest.raises(UsageError, match="imports name RunCallback"):
        study().trials()
    with pytest.raises(UsageError, match=r"there is no file trian\.py"):
        study(script="trian.py").trials()


@pytest.mark.parametrize("name", ["train.py", "fitting.py", "sizes.yaml"])
def test_a_changed_file_makes_other_terms_once_something_is_measured(project, name):
    first, folder = begun()
    with (project / name).open("a") as file:
        file.write("\nmore: 1")
    study().refuse_other_terms()
    folder.measurement.touch()
    with pytest.raises(UsageError, match=f"the checksum of {name}: was"):
        study().refuse_other_terms()
    with pytest.raises(UsageError, match="has changed during the study"):
        first.record_terms()


def test_a_release_that_cannot_read_the_jobs_config_is_called_too_old():
    folder = begun()[1]
    for path, old in ((folder.config, True), ("own/config.yaml", False)):
        failure = Failure(kind="exit", cause="it exited with code 1")
        tail = f"UsageError: {path}:72: unknown key tolerate; choose from allreduce"
        MeasuredScriptPolicy(folder, 1, 1).complete(failure, Heartbeat(), tail)
        assert ("too old for `scale`" in failure.cause) == old


def test_other_arguments_make_other_terms():
    begun()[1].measurement.touch()
    study().refuse_other_terms()
    with pytest.raises(UsageError, match=r"command: was .* now .*--wide"):
        study("--wide").refuse_other_terms()
