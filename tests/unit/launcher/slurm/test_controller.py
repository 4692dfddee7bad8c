"""The launcher's calls to Slurm, against stand-ins for its commands."""

import os
import signal
import subprocess
import sys
from unittest.mock import Mock

import pytest

from ringleader.cluster.run.folder import RunFolder
from ringleader.cluster.run.records import JobRecord
from ringleader.configs.errors import UsageError
from ringleader.launcher import outage, slurm_variables
from ringleader.launcher.api import control
from ringleader.launcher.api.launch import launch
from ringleader.launcher.backends import polling
from ringleader.launcher.backends.slurm import commands, entries, preflight
from ringleader.launcher.backends.slurm.backend import Slurm
from ringleader.launcher.backends.slurm.script import signals
from ringleader.launcher.cli.app import make_app
from ringleader.launcher.jobs.job import training_job
from ringleader.launcher.starters import allocation
from ringleader.launcher.summary import status_text
from ringleader.launcher.target import Target
from tests.rigs.slurm_jobs import directives_of, no_slurm, rendered, shellcheck

pytestmark = pytest.mark.usefixtures(no_slurm.__name__)
DOWN = "echo 'error: Unable to contact slurm controller (connect failure)' >&2; exit 1"
# A client without a slurm.conf fetches one from the controller that DNS names.
NO_CONFIG = "echo 'fatal: Could not establish a configuration source' >&2; exit 1"
NO_CLUSTER = f"echo 'error: fetch_config: DNS SRV lookup failed' >&2; {NO_CONFIG}"
CONFIGLESS_DOWN = f"echo 'error: _fetch_child: failed to fetch remote configs' >&2; {NO_CONFIG}"
TIMED_OUT = "echo 'error: Socket timed out on send/recv operation' >&2; exit 1"
FORGOTTEN = "echo 'Invalid job id' >&2; exit 1"


@pytest.fixture
def slurm(no_slurm, tmp_path, monkeypatch):
    """Sets what commands answer, and returns the calls so far."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(outage, "LONGEST_PAUSE_SECONDS", 0)
    (calls := tmp_path / "calls").touch()

    def answers(**scripts):
        for name, text in scripts.items():
            (no_slurm / name).unlink()
            (no_slurm / name).write_text(f'#!/bin/bash\necho {name} "$@" >>{calls}\n{text}\n')
            (no_slurm / name).chmod(0o755)
        return calls.read_text().splitlines()

    return answers


def record_of(*ids, **more):
    own = {"id": "a", "backend": "slurm", "created": 0, "directory": "", "ranks": 1, "host": ""}
    return JobRecord(**own, slurm_job_ids=list(ids), **more)


@pytest.mark.parametrize(
    ("squeue", "sacct", "state", "slurm_state"),
    [
        (FORGOTTEN, "echo 'CANCELLED by 1000'", "over", "CANCELLED"),
        (FORGOTTEN, "exit 1", "over", None),
        ("echo '7|TIMEOUT|1:00|None'", "", "over", "TIMEOUT"),
        ("echo '7|EXPEDITING|1:00|None'", "", "pending", "EXPEDITING"),
        ("echo '7|SPECIAL_EXIT|1:00|None'", "", "pending", "SPECIAL_EXIT"),
        ("echo '7|HIBERNATING|1:00|None'", "", "pending", "HIBERNATING"),
        (DOWN, "", "unanswered", "UNKNOWN"),
        ("echo 'something new' >&2; exit 1", "", "unanswered", "UNKNOWN"),
        (CONFIGLESS_DOWN, "", "unanswered", "UNKNOWN"),
        (NO_CLUSTER, "", "unknown", None),
    ],
)
def test_only_slurms_word_makes_a_job_over(slurm, tmp_path, squeue, sacct, state, slurm_state):
    slurm(squeue=squeue, sacct=sacct)
    found = entries.activity(RunFolder(tmp_path), record_of("7"))
    assert (found.state, found.job_id, found.slurm_state) == (state, "7", slurm_state)


def test_a_halving_search_warns_once_of_what_all_its_jobs_share(slurm, monkeypatch, capsys):
    monkeypatch.setattr(preflight, "check_task", lambda *_: None)
    slurm(
        sinfo="echo 'cpu*|8|1:8:1|64000|(null)|(null)|c1'",
        scontrol="echo 'SelectTypeParameters = CR_CORE_MEMORY'; echo 'DefMemPerNode = 512'",
        srun="echo pmix; echo pmi2",
        sbatch="echo 7",
        squeue="printf '%s|PENDING|9:00|None\\n' 7 7_0 7_1",
    )
    words = ("sweep", "quickstart", "seed=1,2", "train.length=30", "validate.every=10")
    make_app(words[:1])((*words, "--halving", "--time=10"), standalone_mode=False)
    said = capsys.readouterr()
    assert "the search goes on by itself" in said.out
    assert said.err.count("resources.memory asks for more") == 1


def test_on_no_answer_a_run_keeps_its_folder_and_can_be_stopped(slurm):
    slurm(sbatch="echo 7", squeue=DOWN)
    job = training_job("quickstart", ["resources.time=10"], "run")
    name = Slurm().start(job).record.id
    assert "unknown (pending" in status_text(control.status(job.folder))
    with pytest.raises(UsageError, match="Slurm does not answer"):
        launch(job, Slurm())
    control.stop(job.folder, wait=False)
    assert job.folder.stop_request(name).exists()


def test_a_job_whose_submit_was_interrupted_does_not_train_if_it_turns_up(slurm, monkeypatch):
    slurm(sbatch=TIMED_OUT, squeue=DOWN)
    monkeypatch.setattr(outage, "tell", Mock(side_effect=KeyboardInterrupt))
    job = training_job("quickstart", ["resources.time=10"], "run")
    with pytest.raises(KeyboardInterrupt):
        Slurm().start(job)
    name = slurm()[0].split()[-1]
    assert job.folder.stop_request(name).exists()
    assert (control.status(job.folder)["state"], control.is_active(job.folder)) == (
        "stopped",
        False,
    )


def test_the_runs_earlier_job_is_not_taken_for_the_one_that_timed_out(slurm):
    job = training_job("quickstart", ["resources.time=10"], "run")
    slurm(sbatch="echo 7")
    Slurm().start(job)
    second_time = f"[[ -e tried ]] && echo 8 || {{ touch tried; {TIMED_OUT}; }}"
    slurm(sbatch=second_time, squeue=f"echo '7|rig|{job.folder.batch_script}'")
    assert Slurm().start(job).record.slurm_job_ids == ["8"]


def test_a_job_on_another_cluster_is_asked_about_there(slurm, tmp_path):
    (site := tmp_path / "chain.yaml").write_text("continuation: {by: chain, jobs: 2}")
    slurm(sbatch='[[ $* == *afterany* ]] && echo "8;far" || echo "7;far"', squeue=FORGOTTEN)
    job = training_job("quickstart", [f"resources={{time: 10, site: {site}}}"], "run")
    started = Slurm(Target(sbatch_args=["-M near,far"])).start(job)
    slurm(sacct="", scancel="")
    control.status(job.folder)
    started.kill()
    _, *later = slurm()
    assert [call.split()[0] for call in later] == ["sbatch", "squeue", "sacct", "scancel"]
    assert all("--clusters=far " in call for call in later)
    assert f"-j 7,8 -u {os.getuid()} " in later[1]


def test_the_points_of_an_array_share_one_answer(slurm, tmp_path):
    slurm(squeue="echo '7_0|RUNNING|1:00|None'; echo '7_1|PENDING|1:00|None'")
    with polling.sharing_answers():
        found = [entries.activity(RunFolder(tmp_path), record_of(f"7_{n}")) for n in (0, 1)]
    assert ([one.state for one in found], len(slurm())) == (["running", "pending"], 1)


def test_a_call_is_repeated_through_an_outage_but_not_for_ever(slurm, monkeypatch):
    slurm(sinfo=f"(($(wc -l <calls) > 3)) || {{ {DOWN}; }}; echo back", scontrol=DOWN)
    assert commands.ask("sinfo").stdout == "back\n"
    monkeypatch.setattr(outage, "PATIENCE_SECONDS", 0)
    with pytest.raises(outage.Unanswered, match="connect failure"):
        commands.ask("scontrol")


def test_run_in_an_allocation_takes_no_silence_for_its_end(slurm, monkeypatch):
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    job = "JobId=7 JobState=RUNNING\n  Nodes=a CPU_IDs=0-3 Mem=0 GRES="
    slurm(scontrol=f"(($(wc -l <calls) > 2)) || {{ {DOWN}; }}; echo '{job}'")
    assert allocation.current_nodes() == {"a": allocation.NodeShare(4, 0)}


@pytest.mark.parametrize(("nodes", "refused"), [("up idle", True), ("up drained", False)])
def test_a_rehearsal_is_only_doubted_while_nodes_are_out(slurm, tmp_path, nodes, refused, caplog):
    said = "allocation failure: Requested node configuration is not available"
    slurm(sbatch=f"echo {said} >&2; exit 1", sinfo=f"echo up mixed; echo {nodes}")
    if refused:
        with pytest.raises(UsageError, match=said):
            commands.rehearse("", [], tmp_path)
    else:
        commands.rehearse("", [], tmp_path)
        assert said in caplog.text


def test_a_job_is_submitted_as_from_a_login_node(slurm, monkeypatch, tmp_path):
    slurm(sbatch='env > seen; echo "Welcome to 2 clusters"; echo "41;rig"')
    for name in ("SLURM_JOB_ID", "SLURM_CPU_BIND", "SLURM_CONF", "SBATCH_QOS", "SBATCH_TIMELIMIT"):
        monkeypatch.setenv(name, "1")
    (tmp_path / "script").write_text("#SBATCH --time=5\n")
    assert commands.submit(tmp_path / "script", [], [], tmp_path) == commands.Submitted("41", "rig")
    seen = [line for line in (tmp_path / "seen").read_text().split() if line.startswith("S")]
    assert {"SLURM_CONF=1", "SBATCH_QOS=1"} <= set(seen)
    assert {"SLURM_JOB_ID=1", "SLURM_CPU_BIND=1", "SBATCH_TIMELIMIT=1"}.isdisjoint(seen)


@pytest.mark.parametrize(
    ("name", "options", "kept"),
    [
        ("SBATCH_ACCOUNT", [], True),
        ("SBATCH_ACCOUNT", ["--account"], False),
        ("SBATCH_YET_TO_COME", ["--yet-to-come"], False),
        ("SBATCH_MEM_PER_CPU", ["--mem"], False),
        ("SBATCH_MEM_BIND", ["--mem"], True),
        ("SBATCH_GPUS_PER_TASK", ["--gres"], False),
        ("SBATCH_NO_REQUEUE", ["--requeue"], False),
        ("SBATCH_ARRAY_INX", [], False),
        ("SBATCH_EXPORT", [], False),
        ("SLURM_CLUSTERS", ["--clusters"], False),
        ("SLURM_MPI_TYPE", [], True),
        ("SLURM_TIMELIMIT", [], False),
        ("SLURM_MEM_PER_NODE", [], False),
    ],
)
def test_a_variable_is_told_whether_it_counts_or_not(monkeypatch, name, options, kept):
    monkeypatch.setenv(name, "x")
    environment, notes = slurm_variables.for_sbatch(options)
    (note,) = [note for note in notes if f"{name}=x" in note]
    assert (name in environment, "in effect" in note) == (kept, kept)


def test_mail_is_asked_for_once():
    script = rendered(mail="a b@example.org")
    shellcheck(script)
    assert {"--mail-user=a b@example.org", "--mail-type=FAIL"} <= set(directives_of(script))
    job = training_job("quickstart", ["resources.mail=me"], None)
    with pytest.raises(UsageError, match="drop that --sbatch-arg"):
        Slurm(Target(sbatch_args=["--mail-type=ALL"])).render(job)


@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_a_wrapper_outlives_sigterm_and_keeps_its_exit_code(tmp_path, send):
    (site := tmp_path / "site.yaml").write_text(f"python: {sys.executable}")
    request = Slurm().request([training_job("quickstart", [f"resources.site={site}"], None)])
    wrapper = (
        "bash -c 'echo up; until [[ -s asked || $SECONDS == 60 ]]; do sleep 0.01; done; exit 75'"
    )
    line = f"exec {signals.shield(request, 'asked')} {wrapper}"
    options = {"cwd": tmp_path, "stdout": subprocess.PIPE, "start_new_session": True}
    with subprocess.Popen(["bash", "-c", line], **options) as task:
        task.stdout.readline()
        send(task.pid, signal.SIGTERM)
    assert (task.returncode, (tmp_path / "asked").read_text()) == (75, "SIGTERM to rank 0\n")
