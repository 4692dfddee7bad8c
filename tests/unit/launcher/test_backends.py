"""A back end that the commands have never heard of serves them through the interface alone."""

from dataclasses import dataclass

import pytest

from ringleader.cluster.protocol import Exit
from ringleader.cluster.run.folder import RunFolder
from ringleader.cluster.supervision.status import Activity
from ringleader.cluster.supervision.verdict import Outcome
from ringleader.configs.errors import UsageError
from ringleader.launcher.api import control
from ringleader.launcher.api.launch import train
from ringleader.launcher.backends import registry
from ringleader.launcher.backends.base import new_record
from ringleader.launcher.cli.app import make_app
from ringleader.launcher.jobs.job import new_job_id
from ringleader.launcher.target import Target


@dataclass
class Entry:
    job: object
    record: object

    def poll(self, seconds):
        return Outcome(Exit.FAILED if self.job.loaded.config.seed == 13 else Exit.FINISHED)


class PaperQueue:
    """Its jobs wait until they are cancelled."""

    name, queues, after = "paper", True, ()

    def __init__(self, target):
        pass

    def render(self, *jobs, limit=None):
        return f"{len(jobs)} jobs, {limit} at once"

    def check(self, *jobs):
        self.checked.extend(job.loaded.config.seed for job in jobs)

    def start(self, job):
        if job.loaded.config.seed == 99:
            raise UsageError("the queue is full")
        record = new_record(job, new_job_id(), self.name, ranks=1)
        self.waiting[record.id] = job
        return Entry(job, record)

    def divided(self, parts):
        return [self]

    def start_many(self, jobs, limit):
        yield [self.start(job) for job in jobs]

    @classmethod
    def query(cls, folder, record, sparing=False):
        return Activity("pending" if record.id in cls.waiting else "over", record.id)

    @classmethod
    def cancel(cls, record):
        cls.waiting.pop(record.id, None)


@pytest.fixture(autouse=True)
def _paper_queue(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    for name in ("paper", "slurm"):  # the second is where --submit leads
        monkeypatch.setitem(registry._BACKENDS, name, f"{__name__}:PaperQueue")
    PaperQueue.waiting, PaperQueue.checked = {}, []


def command(*words):
    return make_app(words[:1])(words, standalone_mode=False)


def test_a_sweep_is_queued_asked_about_and_cancelled():
    assert command("sweep", "quickstart", "seed=1,2", "--submit") == Exit.FINISHED
    first, second = (job.folder for job in PaperQueue.waiting.values())
    assert PaperQueue.checked == [1, 2]
    control.stop(first)
    assert [control.status(run)["state"] for run in (first, second)] == ["stopped", "pending"]
    command("sweep", "quickstart", "seed=1,2", "--submit")
    assert [job.loaded.config.seed for job in PaperQueue.waiting.values()] == [2, 1]


def test_a_sweep_that_waits_fails_with_any_of_its_points():
    assert command("sweep", "quickstart", "seed=13,1", "--submit", "--wait") == Exit.FAILED


def test_a_refused_group_leaves_no_folder(tmp_path):
    with pytest.raises(UsageError, match="queue is full"):
        command("sweep", "quickstart", "seed=99,1", "--submit")
    assert not list(tmp_path.iterdir())


def test_a_queued_sweep_fails_if_a_folder_refuses_its_point(monkeypatch):
    def check(self, first, second):
        second.folder.path.parent.mkdir()
        second.folder.path.write_text("put here while the points were checked")

    monkeypatch.setattr(PaperQueue, "check", check)
    assert command("sweep", "quickstart", "seed=1,2", "--submit") == Exit.FAILED
    assert [job.loaded.config.seed for job in PaperQueue.waiting.values()] == [1]


def test_fresh_sets_aside_a_run_whose_record_is_damaged(tmp_path):
    (tmp_path / "run").mkdir()
    (tmp_path / "run/run.json").write_text('{"format": 1, "attem')
    train("quickstart", target=Target(submit=True), run_dir="run", fresh=True)
    assert [path.name for path in tmp_path.glob("run.old-*/*")] == ["run.json"]


def test_a_stop_after_the_end_does_not_hide_a_failure():
    run = train("quickstart", target=Target(submit=True))
    (name,) = PaperQueue.waiting
    PaperQueue.waiting.clear()
    run.folder.job_end(name).touch()
    run.stop()
    assert run.status()["state"] == "failed"


def test_the_library_takes_values_and_text_stays_text(tmp_path):
    settings = {"train.optimizer.lr": 1e-5, "description": "no: 1e3", "paths.data": tmp_path}
    run = train("quickstart", settings, Target(submit=True), tmp_path / "run")
    (job,) = PaperQueue.waiting.values()
    config = job.loaded.config
    assert (config.train.optimizer.lr, config.description) == (0.00001, "no: 1e3")
    assert config.paths["data"] == str(tmp_path)
    assert (run.folder, run.status()["state"]) == (RunFolder(tmp_path / "run"), "pending")
    run.stop()
    assert run.status()["state"] == "stopped"
