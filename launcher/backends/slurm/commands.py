"""The only module that runs Slurm's commands. The batch script runs its own."""

import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ringleader.cluster.run.records import JobRecord
from ringleader.configs.errors import UsageError
from ringleader.configs.units import parse_time_limit
from ringleader.launcher import slurm_variables
from ringleader.launcher.backends.polling import shared_answers
from ringleader.launcher.backends.slurm.sbatch_options import option_name, typed_lines, values
from ringleader.launcher.messages import tell
from ringleader.launcher.outage import (
    Done,
    Unanswered,
    complaint_of,
    patiently,
    went_unanswered,
)
from ringleader.launcher.probe import MISSING, probe

_FIELDS = "%i|%T|%l|%r"
# Slurm's default MessageTimeout. A command that a user waits for gives the controller no longer.
_GLANCE_SECONDS = 10
_NEVER_SENT = "connect failure"
# Without a slurm.conf, a command looks for a controller to fetch one from. That may be down, too.
_NO_CLUSTER = "DNS SRV lookup failed"
# `sbatch --test-only` counts only the nodes that are in service now, where sbatch counts all.
_NOT_NOW = re.compile(
    "Requested node configuration is not available|Required (node|partition) not available"
)


@dataclass(frozen=True)
class Queued:
    id: str
    state: str
    reason: str | None = None
    time_limit: float | None = None


@dataclass(frozen=True)
class Submitted:
    id: str
    cluster: str = ""  # only where --clusters chose one

    @classmethod
    def parse(cls, output: str) -> "Submitted | None":
        # Some sites' sbatch prints a banner first.
        pattern = r"^(?:Submitted batch job )?(\d+)(?:(?:;| on cluster )(\S+))?$"
        found = re.findall(pattern, output, re.MULTILINE)
        return cls(*found[-1]) if found else None


def submit(
    script: Path,
    arguments: Sequence[str],
    options: Sequence[str],
    directory: Path,
    known: Sequence[str] = (),
) -> Submitted:
    """Queue the script with its `arguments`. `known` are the earlier jobs of a file of its name."""
    text, command = script.read_text("utf-8"), ["--parsable", *options, str(script), *arguments]
    where = clusters([*_directives(text), *options])

    def attempt() -> Done:
        done = _sbatch(command, text, directory)
        # A busy controller often takes the job all the same.
        if went_unanswered(done) and _NEVER_SENT not in done.stderr:
            for job in _jobs_of(script, where):
                if job.id not in known:
                    return Done(command, 0, f"{job.id};{job.cluster}".rstrip(";"), "")
        return done

    try:
        done = patiently(attempt)
        if done.returncode:
            raise _refusal(done)
        if submitted := Submitted.parse(done.stdout):
            return submitted
        raise Unanswered(f"sbatch named no job; it said: {done.stdout.strip()}")
    except Unanswered as error:
        raise Unanswered(
            f"{error}\nThe job may have been queued all the same, so its folder is kept. Look in "
            "`squeue --me`. If you submit it again, only one of the two will train."
        ) from None


def rehearse(script: str, options: Sequence[str], directory: Path) -> None:
    """Raise UsageError if Slurm would refuse the script."""
    done = patiently(lambda: _sbatch(["--test-only", *options], script, directory))
    for note in _environment(script)[1]:
        tell(note)
    if not done.returncode:
        return
    where = clusters([*_directives(script), *options])
    if not (_NOT_NOW.search(done.stderr) and _out_of_service(where)):
        raise _refusal(done)
    tell(
        f"warning: the nodes that are in service now cannot run this job ({complaint_of(done)}); "
        "if Slurm takes it, it waits for others"
    )


def queued(
    ids: Sequence[str], cluster: str | None = None, uid: int | None = None
) -> list[Queued] | None:
    """Those of the jobs that Slurm still remembers, in order; None where there is no Slurm.

    This asks once, and raises Unanswered soon.
    """
    arrays = ",".join(dict.fromkeys(job.partition("_")[0] for job in ids))
    # For more than one job, squeue loads all that the cluster has, unless it is given a user.
    whose = ["-u", str(uid)] if "," in arrays and uid is not None else []
    done = _glance(cluster, "squeue", "-h", "-r", "-t", "all", "-j", arrays, *whose, "-o", _FIELDS)
    if done.returncode == MISSING or _NO_CLUSTER in done.stderr:
        return None
    if done.returncode and "Invalid job id" not in done.stderr:
        raise Unanswered(complaint_of(done))
    found = {}
    for line in done.stdout.splitlines():
        if line.count("|") >= 3:
            name, state, limit, reason = line.split("|", 3)
            found[name] = Queued(name, state, None if reason == "None" else reason, seconds(limit))
    return [found[name] for name in ids if name in found]


def accounted_state(job_id: str, cluster: str | None = None) -> str | None:
    """How a job ended, where the cluster keeps accounts."""
    done = _glance(cluster, "sacct", "-n", "-X", "-P", "-o", "State", "-j", job_id)
    words = [] if done.returncode else done.stdout.split()
    return words[0] if words else None


def cancel(record: JobRecord, only_pending: bool = False) -> bool:
    """Whether the controller heard. This asks once: a stop request keeps the job from training."""
    if not record.slurm_job_ids:
        return True
    # The last first, or a chain's next job would start.
    words = [*["--state=PENDING"] * only_pending, *reversed(record.slurm_job_ids)]
    return not went_unanswered(_glance(record.slurm_cluster, "scancel", *words))


def ask(*command: str, seconds: float = 60) -> Done:
    """Waits out an outage, and raises Unanswered if that lasts."""
    return patiently(lambda: _run(command, seconds))


def clusters(words: Sequence[str]) -> list[str]:
    """The option that has another command ask where sbatch, given these words, would submit."""
    inherited = os.environ.get("SLURM_CLUSTERS") or os.environ.get("SBATCH_CLUSTERS")
    names = values(typed_lines(words)).get("--clusters", inherited)
    return [f"--clusters={names}"] if names else []


def seconds(limit: str) -> float | None:
    """A time limit as squeue prints it; None for UNLIMITED and the like."""
    return parse_time_limit(limit) if limit[:1].isdigit() else None


def _jobs_of(script: Path, where: Sequence[str]) -> list[Submitted]:
    """This user's waiting and running jobs that were submitted from this file, the newest first."""
    fields = "ArrayJobID:|,Cluster:|,Command:"
    done = ask("squeue", *where, "-h", "-a", "-u", str(os.getuid()), "-O", fields)
    if done.returncode:
        raise Unanswered(f"Slurm did not answer sbatch, nor squeue ({complaint_of(done)})")
    rows = [line.split("|", 2) for line in done.stdout.splitlines() if line.count("|") >= 2]
    found = [row for row in rows if f"{row[2]} ".startswith(f"{script} ")]
    jobs = (Submitted(name, cluster if where else "") for name, cluster, _ in found)
    return sorted(jobs, key=lambda job: -int(job.id))


def _out_of_service(where: Sequence[str]) -> bool:
    """Whether any node or partition is."""
    states = ask("sinfo", *where, "-h", "-a", "-o", "%a %T").stdout.splitlines()
    serving = r"CLUSTER: .*|up (idle|mixed|allocated|completing|planned)[-+~#%!]?|"
    return not all(re.fullmatch(serving, line.strip()) for line in states)


def _directives(script: str) -> list[str]:
    head = script.partition("\n\n")[0]
    lines = re.findall(r"^#SBATCH (.*)", head, re.MULTILINE)
    return [word for line in lines for word in shlex.split(line)]


def _environment(script: str) -> tuple[dict[str, str], list[str]]:
    options = {option_name(word) for word in _directives(script) if word.startswith("-")}
    return slurm_variables.for_sbatch(options)


def _sbatch(arguments: list[str], script: str, directory: Path) -> Done:
    if shutil.which("sbatch") is None:
        if other := next(filter(shutil.which, ("qsub", "bsub")), None):
            raise UsageError(
                f"there is no sbatch on PATH, and Ringleader submits to Slurm only; give {other} a "
                "job script that calls `ringleader run`, which uses that job's hosts and resumes "
                "in the next"
            )
        raise UsageError(
            "there is no sbatch on PATH; submit from a cluster's login node, print the script "
            "with --dry-run, or train here with `ringleader run`"
        )
    return subprocess.run(
        ["sbatch", *arguments],
        input=script,
        cwd=directory,
        env=_environment(script)[0],
        capture_output=True,
        encoding="utf-8",
        errors="replace",
    )


def _refusal(done: Done) -> UsageError:
    lines = (done.stdout + done.stderr).strip().splitlines()
    return UsageError(
        "sbatch refused the job:\n"
        + "".join(f"  {line}\n" for line in lines)
        + "--dry-run shows what was asked for, and `sinfo` what the cluster has. "
        "To train without Slurm, use `ringleader run`."
    )


def _glance(cluster: str | None, program: str, *words: str) -> Done:
    """`cluster` is a job record's. Of many runs, only the first waits for a silent controller."""
    answers, silent = shared_answers(), (program, cluster)
    command = (program, *([f"--clusters={cluster}"] if cluster else []), *words)
    done: Done | None = answers.get(command) or answers.get(silent)
    if done is None:
        done = _run(command, _GLANCE_SECONDS, () if cluster is None else ["SLURM_CLUSTERS"])
        answers[silent if went_unanswered(done) else command] = done
    return done


def _run(command: Sequence[str], seconds: float, unset: Sequence[str] = ()) -> Done:
    filters = slurm_variables.matching(slurm_variables.FILTERS)
    return probe(*command, seconds=seconds, env=slurm_variables.without([*filters, *unset]))
