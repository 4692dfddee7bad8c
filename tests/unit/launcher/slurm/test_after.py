"""What `--after` accepts, and what a waiting job's script is told when Slurm starts it."""

import time

import numpy as np
import pytest

from ringleader.cluster.protocol import ANSWER_MARK, Exit
from ringleader.cluster.run import lease
from ringleader.cluster.run.records import JobRecord, RankRecord
from ringleader.cluster.supervision import pipeline
from ringleader.configs.errors import UsageError
from ringleader.launcher.api.launch import train
from ringleader.launcher.api.preparation import Preparation
from ringleader.launcher.api.source_run import check_sources
from ringleader.launcher.backends.slurm import entries
from ringleader.launcher.backends.slurm.backend import Slurm
from ringleader.launcher.backends.slurm.continuation.hook import Hook
from ringleader.launcher.backends.slurm.continuation.script_call import ScriptCall
from ringleader.launcher.cli.app import make_app
from ringleader.launcher.jobs.job import training_job
from ringleader.launcher.target import Target
from tests.rigs.records import Records
from tests.rigs.saved_runs import make_run, save_checkpoint
from tests.rigs.slurm_jobs import directives_of, no_slurm, shellcheck
from tests.unit.launcher.slurm.test_batch_bookkeeping import CANCELLED, REQUEUED, RUNNING
from tests.unit.launcher.slurm.test_handover import ACCEPTED, REFUSED


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch, request):
    request.getfixturevalue(no_slurm.__name__)
    monkeypatch.chdir(tmp_path)


class Stage:
    """A queued run, with its batch script and its one rank played by hand."""

    def __init__(self, name, *ids, after=(), after_any=False, by="requeue"):
        job = training_job("quickstart", [], name)
        Preparation(job).make()
        self.folder, self.ids, self.by = job.folder, ids, by
        paths, waited = [str(x.folder.path) for x in after], [i for x in after for i in x.ids]
        entries.open_job(
            job, "job", 1, (), ids, after=paths, after_any=after_any, waited_for=waited
        )
        for earlier in after:
            pipeline.enlist(job.folder, earlier.folder)

    def report(self, moment, seen=RUNNING, *replies, link=0, warned="", **more):
        own = self.ids[link]
        told = {"run-dir": self.folder.path, "code": "", "launch": f"job.{own}-0-1", "id": own}
        told |= {"seen": seen, "warned": warned, "seconds": 0, "continuation": self.by}
        told |= {"ranks": 1, "margin": 120, "kind": "train"} | more
        words = [f"--{name}={value}" for name, value in told.items()]
        call = ScriptCall.parse(
            ["--protocol=2", moment, *words, *(f"--reply={x}" for x in replies)]
        )
        return Hook(call).answer().text(call).replace(ANSWER_MARK, "").splitlines()

    def train(self, code):
        assert self.report("begin") == ["start"]
        ids = {"rank": 0, "size": 1, "host": "n", "pid": 1, "guard_pid": 1}
        rank = RankRecord(**ids, started=1, ended=2, exit=code)
        rank.write(self.folder.rank_record(f"job.{self.ids[0]}-0-1", 0))
        return self

    def be_replaced(self, new, **more):
        self.train(Exit.INTERRUPTED)
        return self.report("end", RUNNING, REFUSED, f"submit:0:{new}", warned="yes", **more)


def script(*after, name="later", **options):
    return Slurm(Target(after=list(after), **options)).render(training_job("quickstart", [], name))


def test_the_script_depends_on_every_job_of_the_runs_that_have_not_ended():
    Stage("a chain", "1", "2"), Stage("point", "3_1")
    Stage("finished", "4").train(Exit.FINISHED).report("end")
    shellcheck(text := script("a chain", "point", "finished"))
    assert "--dependency=afterany:1:2:3_1" in directives_of(text)
    assert not any("--dependency" in line for line in directives_of(script("finished")))


def test_what_cannot_be_waited_for_is_refused(tmp_path):
    Stage("stopped", "1").train(Exit.STOPPED).report("end")
    Stage("live", "2")
    Preparation(local := training_job("quickstart", [], "local")).make()
    refusals = {
        "is not a run folder": lambda: script("."),
        "that run was stopped": lambda: script("stopped"),
        "is not a Slurm job": lambda: script("local"),
        "cannot wait for itself": lambda: script("live", name="live"),
        "leave out one of the two": lambda: script("live", sbatch_args=["-d", "singleton"]),
    }
    with lease.Lease(local.folder, "here.1"):
        for message, attempt in refusals.items():
            with pytest.raises(UsageError, match=message):
                attempt()
    with pytest.raises(UsageError, match="leave out one of the two"):  # as halving rehearses it
        script(after_any=True, sbatch_args=["-d", "singleton"])
    assert "--after-any" in script("stopped", after_any=True)
    assert not (tmp_path / "later").exists()


def test_a_job_waits_only_on_its_own_cluster():
    path = Stage("first", "1").folder.job_record("job")
    JobRecord.read(path).model_copy(update={"slurm_cluster": "east"}).write(path)
    assert "afterany:1" in script("first", sbatch_args=["--clusters=west,east"])
    for elsewhere in ([], ["--clusters=west"]):
        with pytest.raises(UsageError, match="with --clusters=east"):
            script("first", sbatch_args=elsewhere)


@pytest.mark.parametrize(("code", "answer"), [(Exit.FINISHED, "start"), (Exit.INTERRUPTED, "130")])
def test_a_job_whose_script_was_killed_counts_by_its_run(code, answer):
    first = Stage("first", "1").train(code)
    assert Stage("second", "2", after=[first]).report("begin") == [answer]


def test_scancel_reaches_all_that_need_the_run_to_finish():
    first = Stage("first", "1").train(Exit.INTERRUPTED)
    second = Stage("second", "2", "3", after=[first])
    Stage("third", "4", after=[second])
    regardless = Stage("regardless", "5", after=[first], after_any=True)
    assert first.report("terminated", CANCELLED) == ["start", "scancel 4 3 2"]
    assert first.report("end", CANCELLED) == ["130"]
    assert second.report("begin")[0] == "130"  # in case Slurm has not heard
    assert regardless.report("begin") == ["start"]


def test_a_run_that_has_since_been_submitted_by_itself_is_left_alone():
    first = Stage("first", "1").train(Exit.STOPPED)
    second = Stage("second", "2", after=[first])
    entries.open_job(training_job("quickstart", [], second.folder.path), "new", 1, (), ["3"])
    assert first.report("end") == ["130"]


def test_a_new_job_takes_the_old_ones_place_in_a_group():
    first, other = Stage("first", "1_0"), Stage("other", "1_1")
    Stage("last", "2", "3", after=[first, other], after_any=True)
    update = "scontrol update JobId=2 Dependency=afterany:1_0:7_0:1_1"
    assert first.be_replaced(7) == ["75", update]


def test_a_new_job_takes_the_old_ones_place_also_as_their_reservation_ends():
    first = Stage("first", "1")
    Stage("second", "2", after=[first])
    answer = first.be_replaced(7, reservation="ReservationName=r EndTime=1 Flags=SPEC_NODES")
    assert "scontrol update JobId=7 ReservationName=" in answer
    assert "scontrol update JobId=2 Dependency=afterany:1:7" in answer


def test_a_job_that_starts_too_soon_waits_again_in_whatever_way_it_can():
    first = Stage("first", "1")
    requeued = Stage("requeued", "2", after=[first])
    chain = Stage("chain", "3", "4", after=[first], by="chain")
    lone = Stage("lone", "5", after=[first], by="none")
    first.be_replaced(7)
    assert requeued.report("begin") == ["again requeue", "scontrol requeue Incomplete 2"]
    again = requeued.report("begin", REQUEUED, ACCEPTED)
    assert again == ["75", "scontrol update JobId=2 Dependency=afterany:1:7"]
    assert chain.report("begin") == ["75", "scontrol update JobId=4 Dependency=afterany:1:7:3"]
    assert lone.report("begin") == ["130"]

    first.ids = ("7",)
    first.train(Exit.FINISHED).report("end")
    assert requeued.report("begin") == chain.report("begin", link=1) == ["start"]


def test_a_run_cannot_wait_for_one_that_still_waits_for_it():
    first = Stage("first", "1").train(Exit.FINISHED)
    first.report("end")
    second = Stage("second", "2", after=[first])
    Stage("third", "3", after=[second])
    with pytest.raises(UsageError, match="each would wait for the other"):
        script("third", name="first")
    second.train(Exit.FINISHED)  # it has started, and waits no more
    assert "--dependency=afterany:3" in directives_of(script("third", name="first"))


def fine_tuned(path, started):
    folder = make_run(path, "init_from=pre")
    save_checkpoint(folder, 10, {"model/w": np.zeros(1)})
    Records(path).launch("job.1", started, steps=(0, 10))
    return training_job("quickstart", ["init_from=pre"], folder.path)


def test_a_stage_is_not_taken_as_done_once_its_source_has_trained_again():
    Stage("other", "1")
    first = Stage("pre", "2").train(Exit.FINISHED)
    first.report("end")
    check_sources([fine_tuned("later", time.time() + 100)], ["pre"])
    check_sources([fine_tuned("sooner", time.time() - 100)], ["other"])
    with pytest.raises(UsageError, match="sooner began from weights that pre had before"):
        train("quickstart", {"init_from": "pre"}, Target(after=["pre"]), "sooner")

    fine_tuned(training_job("quickstart", ["init_from=pre"], None).folder.path, 0)
    sweep = ("sweep", "quickstart", "init_from=pre", "--after", "pre")
    with pytest.raises(UsageError, match="had before"):
        make_app(sweep[:1])(sweep, standalone_mode=False)


def test_a_source_that_is_still_training_is_told_of_unless_the_job_waits_for_it(caplog):
    first = Stage("pre", "1")
    Stage("middle", "2", after=[first])
    new = training_job("quickstart", ["init_from=pre"], "new")
    with lease.Lease(first.folder, "job.1"):
        check_sources([new], ["middle"])
        assert not caplog.text
        check_sources([new], [])
        assert "pre has not ended" in caplog.text
        with pytest.raises(UsageError, match="had before"):
            check_sources([fine_tuned("old", time.time() + 100)], ["middle"])
