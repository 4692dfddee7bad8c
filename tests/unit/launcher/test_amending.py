"""What `resume --amend` refuses before anything starts, and the way on that it names."""

import shlex
import shutil
from importlib import import_module
from itertools import pairwise

import numpy as np
import pytest

from ringleader.cluster.run import checkpoints, resume_rules
from ringleader.cluster.run.course import Course
from ringleader.cluster.run.folder import RunFolder
from ringleader.cluster.run.records import Module, RunRecord
from ringleader.cluster.run.retention import Retention
from ringleader.configs.errors import UsageError
from ringleader.configs.identity import mathematics
from ringleader.configs.loader import load
from ringleader.configs.task_name import TaskName, file_digest
from ringleader.launcher.api.resume import resumed_job
from ringleader.launcher.target import Target
from ringleader.trainer.data.sampling.samplers import Bucketed, Shuffled
from tests.rigs.product import FIXTURES, write_config
from tests.rigs.release import RELEASES, unpack

LONGER, RATE = "train.length=20", "train.optimizer.lr=0.5"


@pytest.fixture
def folder(tmp_path):
    """Finished at step 12."""
    run = RunFolder(shutil.copytree(FIXTURES / "format-1", tmp_path / "run"))
    run.config.write_text(run.config.read_text().replace("/srv/project", str(FIXTURES)))
    return run


@pytest.fixture
def said(monkeypatch):
    monkeypatch.setattr("ringleader.launcher.api.amending.tell", (lines := []).append)
    return lines


def job_for(folder, *amendments, plain=(LONGER,), start=None):
    return resumed_job(folder, plain, Target(), start, amendments=amendments)[0]


def refusal(folder, *amendments, **options):
    with pytest.raises(UsageError) as caught:
        job_for(folder, *amendments, **options)
    return str(caught.value)


def test_the_step_is_that_of_the_newest_whole_checkpoint(folder):
    assert job_for(folder, RATE).amend_at == 12
    assert job_for(folder, RATE, start="4").amend_at == 4
    assert job_for(folder, "train.optimizer.lr=1e-2").amend_at is None
    tensors = folder.checkpoint(12) / "state.safetensors"
    tensors.write_bytes(tensors.read_bytes()[:-4] + b"flip")
    assert job_for(folder, RATE).amend_at == 8


def test_what_cannot_be_amended_gets_a_command_for_a_new_run(folder):
    text = refusal(folder, RATE, "train.optimizer.name=sgd", start="8")
    assert 'train.optimizer.name: was "adam", now "sgd"' in text
    _, command, path, *overrides = shlex.split(text.splitlines()[-1])
    config = load(path, overrides).config
    assert (command, config.init_from.path, config.init_from.checkpoint) == (
        "run",
        str(folder.path),
        8,
    )
    assert (config.train.optimizer.name, config.train.optimizer.lr) == ("sgd", 0.5)


@pytest.mark.parametrize(
    ("amendments", "plain", "words"),
    [
        ([RATE], [], "the amendment would apply to no step; add a longer train.length"),
        ([RATE, LONGER], [], f"{LONGER} --amend {RATE}"),
        (["train.optimizer.weight_decay=null"], [LONGER], "0 turns the decay off"),
        (["train.clipnorm=1"], [LONGER], "did you mean train.clip_norm?"),
        (["train.clip_norm=1"], [LONGER, RATE], "train.optimizer.lr: was 0.01, now 0.5"),
    ],
)
def test_a_mistake_is_refused_with_what_to_do(folder, amendments, plain, words):
    assert words in refusal(folder, *amendments, plain=plain)


def test_the_batch_size_of_bucketed_data_is_refused(folder):
    manifest = checkpoints.verify(folder.checkpoint(12))
    manifest.values["sampling"] = {"draws": Bucketed(Shuffled(4), np.arange(4) // 2).facts()}
    checkpoints.seal(manifest, folder.checkpoint(12))
    assert "cannot be amended with Data.bucketed" in refusal(folder, "train.batch_size=8")
    assert job_for(folder, RATE).amend_at == 12


def test_nothing_is_put_before_an_amendment_that_lies_ahead(folder):
    run = RunRecord.read(folder.record)
    faster = load(folder.config, [RATE]).config
    course = Course(begun=run.mathematics).amended(14, mathematics(faster))
    run.amendments = course.amendments
    run.write(folder.record)
    assert "--from 12 --amend train.clip_norm=1" in refusal(folder, "train.clip_norm=1")
    assert job_for(folder, "train.clip_norm=1", start="12").loaded.config.train.optimizer.lr == 0.01

    # A requeued job brings its amendment again; an old batch script may bring one too late.
    assert resume_rules.amended_by(folder, course, faster, 14, at=18) is course
    with pytest.raises(UsageError, match="has gone on without that"):
        resume_rules.amended_by(folder, course, faster, 8, at=12)


@pytest.mark.parametrize(
    ("name", "words"), [("drop-in", "a script sets its"), ("queued", "no checkpoint to amend")]
)
def test_a_script_and_a_run_that_never_saved_are_refused(tmp_path, name, words):
    run = RunFolder(unpack(RELEASES[0], tmp_path) / "runs" / name)
    assert words in refusal(run, RATE, plain=())


def test_an_edit_of_an_imported_module_is_warned_of_wherever_the_project_is(tmp_path, monkeypatch):
    project, folder = tmp_path / "project", RunFolder(tmp_path)
    (project / "my_nets").mkdir(parents=True)
    for name in ("task.py", "unused.py", "my_nets/__init__.py", "my_nets/blocks.py"):
        (project / name).write_text("import json, yaml\n")
    with monkeypatch.context() as patch:
        patch.syspath_prepend(project)
        import_module("my_nets.blocks")
        found = TaskName.parse(f"{project}/task.py:Task").imports()
    assert {"my_nets", "my_nets.blocks"} <= found.keys()
    assert not found.keys() & {"json", "yaml", "unused", "ringleader.configs.loader"}
    modules = {name: Module(path=str(x), sha256=file_digest(x)) for name, x in found.items()}
    RunRecord(mathematics={}, modules=modules).write(folder.record)

    moved = project.rename(tmp_path / "moved")
    config = load(write_config(tmp_path / "config", f"{moved}/task.py:Task")).config
    (moved / "unused.py").write_text("# edited\n")
    assert resume_rules.changed_source(folder, config) == []
    (moved / "my_nets/blocks.py").write_text("# edited\n")
    expected = f"warning: {moved}/my_nets/blocks.py has changed since this run began"
    assert resume_rules.changed_source(folder, config) == [expected]


def test_an_upgraded_built_in_task_is_named_without_advice_to_start_over(tmp_path):
    folder, config = RunFolder(tmp_path), load("quickstart").config
    digest = TaskName.parse("classify").source_digest()
    RunRecord(mathematics={}, task_sha256=digest).write(folder.record)
    assert resume_rules.source_warning(folder, config) is None
    RunRecord(mathematics={}, task_sha256="0" * 64).write(folder.record)
    warning = resume_rules.source_warning(folder, config)
    assert "the built-in task classify has changed" in warning and "upgrade" in warning
    assert "--fresh" not in warning


def offered(folder, text):
    """The job of the `resume` command with which a refusal ends."""
    _, _, _, *words = shlex.split(text.splitlines()[-1])
    flagged = [word for flag, word in pairwise(words) if flag == "--amend"]
    return job_for(folder, *flagged, plain=[x for x in words if x not in (*flagged, "--amend")])


def test_the_offered_command_keeps_all_that_was_typed(folder):
    plain = (LONGER, "train.clip_norm=2", "validate.patience=7")
    config = offered(folder, refusal(folder, RATE, plain=plain)).loaded.config
    assert (config.train.optimizer.lr, config.train.clip_norm) == (0.5, 2)
    assert (config.train.length.amount, config.validation.patience) == (20, 7)


def test_a_change_to_plateau_offers_a_command_that_works(folder):
    text = refusal(
        folder, plain=(LONGER, "train.schedule={name: plateau, factor: .5, patience: 2}")
    )
    assert "validate.every: was" not in text
    assert offered(folder, text).loaded.config.train.schedule.name == "plateau"


@pytest.mark.parametrize("span", ["12", "1.5 epochs"])
def test_an_amendment_that_leaves_the_rate_at_0_is_refused(folder, span):
    spent = f"train.schedule={{name: cosine, span: {span}}}"
    assert "would learn nothing from step 12" in refusal(folder, RATE, spent)
    assert job_for(folder, RATE, spent, start="8").amend_at == 8
    assert job_for(folder, RATE, spent, "train.schedule.floor=1e-4").amend_at == 12


def test_an_objectives_own_optimizer_is_compared_with_the_one_that_it_had(folder, said):
    own = "train.objectives.critic.optimizer"
    job_for(folder, f"{own}.weight_decay=0.1")  # which also brings the default rate
    assert f"{own}.lr from 0.01 to 0.001" in said[0]
    assert "replaces train.optimizer whole" in refusal(folder, f"{own}.beta_1=0.5")


def test_an_objective_that_an_amendment_passes_by_is_named(folder, said):
    job_for(folder, RATE, "train.objectives.critic.optimizer.lr=0.01")
    assert "critic goes by its own optimizer" in said[1]


def test_the_checkpoint_from_which_an_amendment_can_be_undone_is_kept(folder):
    for step in (4, 8):
        manifest = checkpoints.verify(folder.checkpoint(step))
        checkpoints.seal(manifest.model_copy(update={"permanent": False}), folder.checkpoint(step))
    run = RunRecord.read(folder.record)
    faster = load(folder.config, [RATE, "checkpoint={keep_last: 1, keep_best: 0}"]).config
    run.amendments = Course(begun=run.mathematics).amended(4, mathematics(faster)).amendments
    run.write(folder.record)
    Retention(folder, faster).prune()
    assert folder.checkpoint_steps() == [4, 12]
