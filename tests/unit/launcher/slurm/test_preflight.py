"""What `submit` tells before the queue, and how it asks Slurm."""

import pytest

from ringleader.cluster.run.folder import RunFolder
from ringleader.cluster.run.records import JobRecord
from ringleader.configs.errors import UsageError
from ringleader.launcher.backends.slurm import commands, entries, preflight
from ringleader.launcher.backends.slurm.request import settle
from ringleader.launcher.backends.slurm.sites import Site
from ringleader.launcher.jobs.job import training_job
from tests.rigs.slurm_jobs import directives_of, no_slurm, rendered

pytestmark = pytest.mark.usefixtures(no_slurm.__name__)


@pytest.fixture
def answers(request):
    """Stand-ins, for what the test cluster cannot be made to say."""
    folder = request.getfixturevalue(no_slurm.__name__)

    def make(name, script):
        (folder / name).unlink()
        (folder / name).write_text(f"#!/bin/sh\n{script}\n")
        (folder / name).chmod(0o755)

    return make


def request_for(resources, spent=0, **site):
    job = training_job("quickstart", [f"resources={{nodes: 2, {resources}}}"], None)
    return settle(job.loaded, Site(name="test", **site), (), spent)


@pytest.mark.parametrize(
    ("by", "cap", "spent", "links", "cost"),
    [
        ("requeue", "null", 0, 1, "at most 96 GPU-hours for each job, but no cap on the total"),
        ("requeue", "30h", 0, 1, "at most 240 GPU-hours, continuations included"),
        ("requeue", "30h", 25 * 3600, 1, "at most 40 GPU-hours,"),
        ("chain", "null", 0, 4, "at most 384 GPU-hours,"),
        ("chain", "30h", 0, 3, "at most 240 GPU-hours,"),
        ("none", "30h", 0, 1, "at most 96 GPU-hours,"),
    ],
)
def test_the_cost_covers_the_continuations(by, cap, spent, links, cost):
    resources = f"gpus_per_node: 4, time: 12h, max_total_time: {cap}"
    request = request_for(resources, spent, continuation={"by": by})
    assert preflight.cost(request, request.time).startswith(cost)
    assert request.links == links


def test_no_job_asks_for_more_time_than_the_run_has_left():
    assert request_for("time: 12h, max_total_time: 30h", spent=25 * 3600).time == 5 * 3600


def test_a_run_that_has_used_up_its_total_time_is_not_queued_again():
    with pytest.raises(UsageError, match=r"max_total_time: the run has used 58 minutes"):
        request_for("time: 12h, max_total_time: 1h", spent=58 * 60)


def test_the_generic_site_learns_its_gpus_from_sinfo(answers, tmp_path):
    answers("sinfo", "echo 'cpu*|64|(null)'; echo 'gpu|48+|gpu:a100:4(S:0-1),nvme:3600'")
    (tmp_path / "site.yaml").write_text("python: python3")
    site = str(tmp_path / "site.yaml")
    assert not [line for line in directives_of(rendered(site=site)) if "gpu" in line]
    wanted = {"--gres=gpu:4", "--ntasks-per-node=4", "--cpus-per-task=12"}
    assert wanted <= set(directives_of(rendered(site=site, partition="gpu")))
    with pytest.raises(UsageError, match="need a GPU each"):
        rendered(site=site, partition="gpu", ranks_per_node=5)


def test_a_job_is_submitted_as_from_a_login_node(answers, monkeypatch, tmp_path):
    answers("sbatch", 'env > seen; echo "Welcome to 2 clusters"; echo "41;rig"')
    for name in ("SLURM_JOB_ID", "SLURM_CPU_BIND", "SLURM_CONF", "SBATCH_QOS", "SBATCH_TIMELIMIT"):
        monkeypatch.setenv(name, "1")
    (tmp_path / "script").write_text("#SBATCH --time=5\n")
    assert commands.submit(tmp_path / "script", [], [], tmp_path) == "41"
    seen = [line for line in (tmp_path / "seen").read_text().split() if line.startswith("S")]
    assert {"SLURM_CONF=1", "SBATCH_QOS=1"} <= set(seen)
    assert {"SLURM_JOB_ID=1", "SLURM_CPU_BIND=1", "SBATCH_TIMELIMIT=1"}.isdisjoint(seen)


@pytest.mark.parametrize(
    ("squeue", "sacct", "state", "slurm_state"),
    [
        ("echo 'Invalid job id' >&2; exit 1", "echo 'CANCELLED by 1000'", "over", "CANCELLED"),
        ("echo 'Invalid job id' >&2; exit 1", "exit 1", "over", None),
        ("echo 'Unable to contact slurm controller' >&2; exit 1", "exit 1", "unknown", None),
    ],
)
def test_a_job_that_slurm_has_forgotten_is_not_running(
    answers, tmp_path, squeue, sacct, state, slurm_state
):
    answers("squeue", squeue)
    answers("sacct", sacct)
    record = JobRecord(
        id="a", backend="slurm", created=0, directory="", ranks=1, host="", slurm_job_ids=["7"]
    )
    found = entries.activity(RunFolder(tmp_path), record)
    assert (found.state, found.job_id, found.slurm_state) == (state, "7", slurm_state)
