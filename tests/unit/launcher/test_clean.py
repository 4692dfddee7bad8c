"""What `clean` removes, and all that it must not."""

import os
import shutil

import numpy as np
import pytest
import typer

from ringleader.cluster.run import checkpoints
from ringleader.cluster.run.lease import Lease
from ringleader.cluster.run.records import MANIFEST, TENSORS, JobRecord, Manifest
from ringleader.cluster.run.table_writing import Table
from ringleader.configs.loader import load
from ringleader.launcher.commands.clean.command import clean
from ringleader.launcher.jobs import snapshot
from ringleader.trainer.process.xla_store import XlaStore
from tests.rigs.records import Records
from tests.rigs.release import RELEASES, unpack
from tests.rigs.saved_runs import make_run, save_checkpoint
from tests.rigs.slurm_jobs import no_slurm  # noqa: F401

pytestmark = pytest.mark.usefixtures("no_slurm")
LOSSES = {10: 5.0, 20: 4.0, 30: 1.0, 40: 2.0, 50: 3.0, 60: 0.5}


def files(root):
    found = (x for x in root.rglob("*") if x.is_symlink() or x.is_file())
    return {str(x.relative_to(root)): x.lstat().st_size for x in found if x.name != "lease"}


def removed_by_clean(folder, code=0, yes=True, given=None):
    before = files(folder.path.parents[1])
    with pytest.raises(typer.Exit) as ending:
        clean([given or folder.path], yes)
    assert ending.value.exit_code == code
    after = files(folder.path.parents[1])
    assert after.items() <= before.items()
    return {os.path.dirname(x).removeprefix("runs/a/") for x in before.keys() - after.keys()}


def steps(*numbers):
    return {f"checkpoints/step-{number:09}" for number in numbers}


def make_permanent(checkpoint):
    manifest = Manifest.read(checkpoint / MANIFEST)
    checkpoints.seal(manifest.model_copy(update={"permanent": True}), checkpoint)


def freeze(run, *names):
    (project := run.path.parents[1] / "project").mkdir(exist_ok=True)
    (project / "task.py").write_text("class Task: pass")
    (project / "data.npy").write_text("linked, and not copied")
    config = load("quickstart", [f"task={project}/task.py:Task", "params={}"]).config
    return [snapshot.freeze(config, project, run, name, None).path for name in names]


@pytest.fixture
def run(tmp_path, monkeypatch):
    """It has finished at step 50. Step 30 is the best, and 20 is permanent."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("ringleader.launcher.jobs.project.own_import_folders", list)
    folder = make_run(tmp_path / "runs" / "a", "validate={metric: loss, mode: min}")
    for step in list(LOSSES)[:-1]:
        save_checkpoint(folder, step, {"model/w": np.full(100, step)}, loss=LOSSES[step])
    make_permanent(folder.checkpoint(20))
    Records(folder.path).launch("job.1", steps=(0, 50), saved=50)
    return folder


def go_back(run):
    save_checkpoint(run, 60, {"model/w": np.zeros(1)}, loss=LOSSES[60])
    Table(run.table("train"), print).append({"step": 60, "epoch": 1, "examples": 1, "elapsed": 1})
    return checkpoints.set_aside(run, [60], "after-step-50")


def test_it_lists_with_sizes_and_removes_only_when_told(run, capsys):
    size = sum(sum(files(run.checkpoint(step)).values()) for step in (10, 40))
    assert removed_by_clean(run, yes=False) == set()
    assert f"--yes would remove {size / 1000:.1f} kB" in capsys.readouterr().out
    assert removed_by_clean(run) == steps(10, 40)
    assert sorted(os.listdir(run.checkpoints)) == [f"step-0000000{x}" for x in (20, 30, 50)]
    assert removed_by_clean(run) == set() and "nothing to remove" in capsys.readouterr().out


def test_an_unfinished_run_keeps_its_checkpoints_and_loses_the_rest(run):
    Records(run.path).launch("job.2", steps=(50, 55), saved=50, kind="error")
    go_back(run)
    XlaStore(run.xla).write("0" * 16, "entry.pb", b"code")
    shutil.copytree(run.checkpoint(50), checkpoints.partial(run, 55))
    old, current = freeze(run, "20260101-000000-aaaa", "20260102-000000-bbbb")
    assert not removed_by_clean(run) & steps(*LOSSES)
    assert not any(x.exists() for x in (run.set_aside, run.xla, old, checkpoints.partial(run, 55)))
    assert snapshot.current(run).path == current and (current / "project" / "data.npy").exists()


def test_whatever_ringleader_did_not_write_stays(run):
    place, outside = go_back(run), run.path.parents[1] / "elsewhere"
    added, edited, _ = freeze(run, *(f"2026010{n}-000000-aaaa" for n in (1, 2, 3)))
    shutil.move(run.checkpoint(10), outside)
    run.checkpoint(10).symlink_to(outside)
    run.xla.mkdir()
    (place / "linked").symlink_to(outside)
    for path in (
        *(run.checkpoint(40) / "notes", place / "metrics" / "mine.csv", place / "config.yaml"),
        *(added / "project" / "model.pt", edited / "project" / "task.py"),
        *(run.xla / f"{'0' * 16}-mine.pb", run.set_aside / "notes", run.checkpoint(5) / TENSORS),
    ):
        path.parent.mkdir(exist_ok=True)
        path.write_text("mine")
    name = f"set-aside/{place.name}"
    assert removed_by_clean(run) == {f"{name}/step-000000060", f"{name}/metrics"}
    assert os.listdir(place / "metrics") == ["mine.csv"]


def test_a_permanent_checkpoint_stays_although_it_was_set_aside(run):
    make_permanent(checkpoint := go_back(run) / "step-000000060")
    removed_by_clean(run)
    assert checkpoints.verify(checkpoint).step == 60


@pytest.mark.parametrize("step", [30, 50])
def test_no_checkpoint_goes_if_the_best_or_the_last_is_damaged(run, step):
    go_back(run)
    tensors = run.checkpoint(step) / TENSORS
    tensors.write_bytes(tensors.read_bytes()[:-1] + b"x")
    assert removed_by_clean(run) == set()


@pytest.mark.parametrize(
    "source", ["{path: runs/a, checkpoint: 10}", "runs/a/checkpoints/step-000000010", None]
)
def test_a_checkpoint_that_another_run_or_a_link_names_stays(run, source):
    if source:
        make_run(run.path.with_name("tuned"), f"init_from={source}")
    else:
        (run.path / "favourite").symlink_to("checkpoints/step-000000010")
    assert removed_by_clean(run) == steps(40)


def test_so_does_one_that_a_tasks_params_name(run):
    make_run(run.path.with_name("student"), f"params.teachers=[{{path: {run.checkpoint(10)}}}]")
    assert removed_by_clean(run) == steps(40)


def test_a_queued_job_that_names_the_run_may_need_any_of_its_checkpoints(run):
    command = "command=[ringleader, export, runs/a, --checkpoint, '10']"
    export = make_run(run.path.with_name("export"), "task=script", command)
    job = JobRecord(id="x", backend="slurm", created=0, directory=os.getcwd(), ranks=1, host="h")
    job.write(export.job_record("x"))
    assert removed_by_clean(run) == set()
    export.job_end("x").touch()
    assert removed_by_clean(run) == steps(10, 40)


def test_a_folder_of_runs_stands_for_them_all(run):
    assert removed_by_clean(run, given=run.path.parent) == steps(10, 40)
    assert removed_by_clean(run, given=run.checkpoints, code=2) == set()


def test_a_snapshot_that_the_batch_script_names_stays(run):
    named, _ = freeze(run, "20260101-000000-aaaa", "20260102-000000-bbbb")
    run.batch_script.write_text(f"code={named}")
    assert removed_by_clean(run) == steps(10, 40)


@pytest.mark.parametrize("evaluated", [False, True])
def test_a_run_that_trains_or_is_evaluated_is_left_alone(run, evaluated):
    with Lease(make_run(run.evaluations / "test") if evaluated else run, "job.2"):
        assert removed_by_clean(run, code=2) == set()


def test_so_is_one_whose_job_another_host_may_still_be_running(run):
    job = JobRecord(id="far", backend="local", created=9e9, directory="/", ranks=1, host="far")
    job.write(run.job_record("far"))
    go_back(run)
    assert removed_by_clean(run, code=2) == set()
    run.job_end("far").touch()
    assert removed_by_clean(run)


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
def test_a_releases_queued_and_stopped_runs_keep_everything(release, tmp_path):
    runs = unpack(release, tmp_path) / "runs"
    assert removed_by_clean(snapshot.RunFolder(runs / "queued"), code=2) == set()
    assert removed_by_clean(snapshot.RunFolder(runs / "drop-in")) == set()
