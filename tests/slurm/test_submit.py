"""`submit`, plain sbatch of its script, and mpirun over ssh, on the real test cluster."""

import json

import pytest

from ringleader.launcher.setup import installed
from tests.rigs import reference
from tests.rigs.product import assert_close, finish
from tests.rigs.slurm_jobs import Login, log, shellcheck

STEPS, BATCH, LR = 30, 16, 0.01
NAME = """it's 100%j "a" $(touch hacked) \\ #name"""
TWO_BY_TWO = ("--nodes", 2, "--ranks-per-node", 2)


@pytest.fixture(scope="module")
def login(cluster, tmp_path_factory):
    yield Login(
        cluster,
        tmp_path_factory.mktemp("submit") / "it's a $(touch hacked) folder",
        name=NAME,
        description="two lines\nEND_OF_CONFIG\n`touch hacked`",
        task="watched:Watched",
        train={"batch_size": BATCH, "length": STEPS, "optimizer": {"lr": LR}},
        validate={"every": 25},
    )
    cluster.drain_jobs()


@pytest.fixture(scope="module")
def expected():
    return reference.train_smooth(STEPS, BATCH, LR)[0]


@pytest.fixture(scope="module")
def submitted(login):
    """Held in the queue while its code is broken, and submitted as if from inside another job."""
    run = login.run("50%j\nof it")
    run.seen = login.home.with_name("seen")
    outer = {"SLURM_JOB_ID": "999", "SLURM_NTASKS": "1", "SLURM_CPU_BIND": "mask_cpu:0x100000"}
    run.result = login.ringleader(
        *("submit", "config.yaml", "resources.max_total_time=90"),
        *(*TWO_BY_TWO, "--run-dir", run, "--sbatch-arg=--hold"),
        env={"SEEN": str(run.seen), "SBATCH_PARTITION": "main", **outer},
    ).expect(0)
    run.queued = login.status(run)
    run.second = login.ringleader("submit", "config.yaml", "--run-dir", run)
    sources = {path: path.read_text() for path in login.home.glob("*.py")}
    for path in sources:
        path.write_text("raise RuntimeError('edited while the job was queued')")
    following = login.start("logs", "-f", run)
    login.slurm("scontrol", "release", run.queued["job_id"])
    run.followed = finish(following)
    run.state = login.wait(run.queued["job_id"])
    for path, text in sources.items():
        path.write_text(text)
    return run


def test_two_nodes_of_two_ranks_end_where_a_single_process_does(login, submitted, expected):
    assert submitted.state == "COMPLETED", log(submitted)
    assert submitted.record()["attempts"][0]["hosts"] == ["node1", "node1", "node2", "node2"]
    assert_close(submitted.tensors(), expected)
    status = login.status(submitted)
    assert (status["state"], status["job_id"]) == ("finished", submitted.queued["job_id"])


def test_exactly_one_rank_writes_the_record(submitted):
    chief, *others = (json.loads(path.read_text()) for path in sorted(submitted.seen.iterdir()))
    assert {"metrics", "checkpoints"} <= set(chief["written"])
    assert len(others) == 3
    for report in others:
        assert {*report["written"], *report["open_for_writing"]} <= {"logs", "failures"}


def test_submit_tells_the_time_limit_and_the_greatest_cost(submitted):
    assert "10 minutes" in submitted.result.stdout
    assert "at most 0 GPU-hours and 3 node-hours, continuations included" in submitted.result.stdout


def test_a_queued_job_shows_why_it_waits_and_keeps_its_folder(submitted):
    queued = submitted.queued
    assert (queued["state"], queued["slurm_state"]) == ("pending", "PENDING")
    assert queued["slurm_reason"].startswith("JobHeld")
    assert f"already has Slurm job {queued['job_id']}" in submitted.second.expect(2).stderr


def test_logs_follows_a_job_from_the_queue_to_its_end(submitted):
    assert f"finished at step {STEPS}" in submitted.followed.expect(0).stdout


def test_names_and_paths_stay_text(login, submitted):
    assert login.field(submitted.queued["job_id"], "name") == NAME
    assert login.status(submitted)["description"] == "two lines\nEND_OF_CONFIG\n`touch hacked`"
    assert not list(login.home.parent.rglob("hacked"))
    shellcheck((submitted.path / "job.sbatch").read_text())
    login.slurm("sbatch", "--test-only", submitted.path / "job.sbatch")


def test_plain_sbatch_of_the_dry_run_makes_the_same_run(login, expected, numpy_ranks):
    run = login.run("plain")
    seen = {"SEEN": str(login.home.with_name("seen plainly"))}
    job = login.sbatch(run, *TWO_BY_TWO, env=numpy_ranks | seen)
    assert login.wait(job) == "COMPLETED", log(run)
    assert_close(run.tensors(), expected)
    assert (run.path / "code" / "current" / "project" / "watched.py").is_file()
    assert login.status(run)["job_id"] == job


def test_two_hosts_of_two_ranks_over_ssh_make_the_same_run(login, expected, numpy_ranks):
    """A relative $SEEN arrives only if both the environment and the directory do."""
    (login.home / "hosts").write_text("# two nodes\r\nnode[1-2] slots=2\r\n")
    run = login.run("spread")
    arguments = ("run", "config.yaml", "--hostfile", "hosts", "--run-dir", run)
    result = login.ringleader(*arguments, env=numpy_ranks | {"SEEN": "seen by ssh"}).expect(0)

    assert run.record()["attempts"][0]["hosts"] == ["node1", "node1", "node2", "node2"]
    assert_close(run.tensors(), expected)
    assert len(list((login.home / "seen by ssh").glob("*.json"))) == 4
    assert result.stdout.count("hello from rank") == 1


def test_srun_without_a_pmi_fails_with_its_cause_and_no_checkpoint(login):
    run, site = login.run("none"), login.write("no-pmi.yaml", {"launcher": {"pmi": "none"}})
    assert login.wait(login.sbatch(run, "--nodes", 2, "--site", site)) == "FAILED"
    status = login.status(run)
    assert (status["state"], status["failure"]["kind"]) == ("failed", "launch")
    assert "--mpi=pmix" in status["failure"]["cause"]
    assert "--mpi=pmix" in log(run)
    assert run.checkpoints() == []


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("--partition", "nowhere"), "invalid partition"),
        (("--partition", "short"), "time limit is invalid"),
        (("--ranks-per-node", 3, "resources.gpus_per_node=2"), "need a GPU each"),
    ],
)
def test_a_mistake_is_refused_before_the_queue(login, arguments, message, numpy_ranks):
    assert_refused(login, arguments, message, numpy_ranks)


def test_a_mistake_that_only_the_task_can_see_is_refused_before_the_queue(login):
    assert_refused(login, ("params.widht=3",), "unknown key params.widht")


def test_gpus_are_refused_with_a_horovod_for_cpus(login):
    if installed.horovod().label.for_gpus:
        pytest.skip("this Horovod was built for GPUs")
    assert_refused(login, ("--nodes", 2, "resources.gpus_per_node=1"), "Horovod was built for CPUs")


def assert_refused(login, arguments, message, env=None):
    run = login.run("refused")
    result = login.ringleader("submit", "config.yaml", "--run-dir", run, *arguments, env=env)
    assert message in result.expect(2).stderr
    assert not run.path.exists()
    assert login.slurm("squeue", "-h") == ""
