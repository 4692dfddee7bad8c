"""A user's project on the test cluster's login node."""

import json
import os
import shlex
import shutil
import subprocess
import time
from pathlib import Path

import pytest
import yaml

from ringleader.launcher.backends.slurm.backend import Slurm
from ringleader.launcher.jobs.job import training_job
from tests.rigs.product import FIXTURES, PATIENCE, Run, finish, start, until

NOISY = {
    "task": "tasks.py:Noisy",
    "train": {
        "batch_size": 16,
        "length": 400,
        "optimizer": {"name": "adam", "lr": 0.01},
        "schedule": {"warmup": 50},
    },
    "log": {"every": 2},
    "validate": {"every": 100},
}


class Login:
    def __init__(self, cluster, home, **settings):
        self.cluster, self.home, self.env = cluster, Path(home), dict(cluster.env)
        self.home.mkdir(parents=True, exist_ok=True)
        for name in ("tasks.py", "problem.py", "watched.py", "faults.py"):
            shutil.copy(FIXTURES / name, self.home)
        # One core to a rank gives one thread on any machine, and so the same last bits.
        resources = {"gpus_per_node": 0, "cpus_per_rank": 1, "time": 10}
        self.write("config.yaml", {"resources": resources, **settings})

    def write(self, name, data):
        (self.home / name).write_text(yaml.safe_dump(data))
        return name

    def run(self, name):
        return Run(self.home / "runs" / name)

    def start(self, *arguments, env=None, **options):
        env = self.env | (env or {})
        return start(*arguments, cwd=self.home, env=env, prefix=self.cluster.prefix, **options)

    def ringleader(self, *arguments, **options):
        return finish(self.start(*arguments, **options))

    def slurm(self, *command, env=None, **options):
        env = self.env | (env or {})
        done = finish(self.start(*command[1:], program=command[0], env=env, **options))
        return done.expect(0).stdout.strip()

    def sbatch(self, run, *arguments, env=None):
        """Queue what --dry-run prints, which also spares a test the check of the task."""
        dry = ("submit", "config.yaml", "--run-dir", run, "--dry-run", *arguments)
        (self.home / "plain.sbatch").write_text(self.ringleader(*dry).expect(0).stdout)
        return self.slurm("sbatch", "--parsable", "plain.sbatch", env=env)

    def status(self, run):
        return run.status(prefix=self.cluster.prefix, env=self.env)

    def field(self, job, name):
        return self.slurm("squeue", "-h", "-t", "all", "-j", job, "-O", f"{name}:500")

    def wait(self, job):
        """Until the job has left the queue. Returns its last state."""
        self.finish(job)
        return self.field(job, "state")

    def finish(self, *jobs):
        """Slurm has a requeued job wait for ten seconds, which this cuts short."""
        deadline = time.monotonic() + PATIENCE
        while rows := [
            row for row in self.cluster.queue() if {row.id, row.array} & {*map(str, jobs)}
        ]:
            assert time.monotonic() < deadline, f"{rows} never ended\n{self.cluster.logs(40)}"
            for row in rows:
                if row.reason == "BeginTime":
                    self.cluster.hurry(row.id)
            time.sleep(0.25)

    def until_training(self, run, attempt=1):
        """Until that attempt has logged steps of its own. Returns the last of them."""

        def logged():
            ends = list((run.path / "jobs").glob("*.end"))
            assert len(ends) < max(1, len(list((run.path / "jobs").glob("*.job.json")))), log(run)
            attempts = run.record()["attempts"] if (run.path / "run.json").exists() else []
            if len(attempts) < attempt:
                return None
            first = max(run.steps(), default=0)
            return run.logged_step() > first and run.logged_step()

        return until(logged, f"attempt {attempt} to train")

    def until_requeued(self, job):
        until(lambda: self.field(job, "state") == "PENDING", "the job to be requeued")

    def preempt(self):
        """Take both nodes for a moment, from a partition of higher priority."""
        urgent = ("--partition=urgent", "--nodes=2", "--exclusive", "--output=/dev/null")
        return self.slurm("sbatch", "--parsable", *urgent, "--wrap=true")


def warn(login, job):
    login.slurm("scancel", "--batch", "--signal=USR1", job)


def forbid_requeue(login, job):
    login.slurm("scontrol", "update", f"JobId={job}", "Requeue=0")


def jobs_of(run):
    (record,) = run.path.glob("jobs/*.job.json")
    return json.loads(record.read_text())["slurm_job_ids"]


def log(run):
    path = run.path / "logs" / "slurm.log"
    return path.read_text() if path.exists() else ""


def shellcheck(script):
    done = subprocess.run(["shellcheck", "-"], input=script, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


def rendered(*overrides, **resources):
    job = training_job("quickstart", [f"resources={json.dumps(resources)}", *overrides], None)
    return Slurm().render(job)


def directives_of(script):
    lines = [line for line in script.splitlines() if line.startswith("#SBATCH ")]
    return [" ".join(shlex.split(line)[1:]) for line in lines]


@pytest.fixture
def no_slurm(monkeypatch, tmp_path_factory):
    """Keeps a test from asking whatever Slurm this machine belongs to."""
    stubs = tmp_path_factory.mktemp("no-slurm")
    for name in ("sbatch", "squeue", "sinfo", "srun", "sacct", "scancel", "scontrol"):
        (stubs / name).symlink_to(shutil.which("false"))
    monkeypatch.setenv("PATH", f"{stubs}:{os.environ['PATH']}")
    monkeypatch.delenv("SBATCH_ACCOUNT", raising=False)
    return stubs
