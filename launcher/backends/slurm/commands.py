"""The only module that runs Slurm's commands. The batch script runs its own."""

import os
import re
import shutil
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ringleader.configs.errors import UsageError, WorkError
from ringleader.configs.units import parse_time_limit
from ringleader.launcher.probe import probe

# What a surrounding job or step would pass down, to the harm of the new job's binding and MPI.
_OF_A_JOB = re.compile(
    r"SLURM_(?!CONF|CLUSTERS|JWT)|SLURMD_|SRUN_|PMI_|PMIX_(?!MCA)|OMPI_COMM_WORLD_"
    r"|RINGLEADER_(LAUNCH|RANKS|TETHER|PROGRESS|PULSE)$"
    r"|(CUDA|ROCR)_VISIBLE_DEVICES$|GPU_DEVICE_ORDINAL$"
)
# sbatch lets these variables overrule the script.
_OVERRULING = {
    "--account": "SBATCH_ACCOUNT",
    "--constraint": "SBATCH_CONSTRAINT",
    "--gpus-per-node": "SBATCH_GPUS_PER_NODE",
    "--gres": "SBATCH_GRES",
    "--job-name": "SBATCH_JOB_NAME",
    "--mem": "SBATCH_MEM_PER_NODE",
    "--no-requeue": "SBATCH_REQUEUE",
    "--partition": "SBATCH_PARTITION",
    "--qos": "SBATCH_QOS",
    "--requeue": "SBATCH_NO_REQUEUE",
    "--signal": "SBATCH_SIGNAL",
    "--time": "SBATCH_TIMELIMIT",
}
# sbatch's words for a request that left it, and whose answer never came.
_UNANSWERED = re.compile(
    "Socket timed out|Zero Bytes were|Unexpected message|(receive|shutdown) failure"
)


class Unanswered(WorkError):
    """sbatch cannot tell whether Slurm took the job."""


@dataclass(frozen=True)
class Queued:
    id: str
    state: str
    reason: str | None = None
    time_limit: float | None = None


@dataclass(frozen=True)
class NodeType:
    cpus: int
    gpus: int


def submit(script: Path, arguments: Sequence[str], options: Sequence[str], directory: Path) -> str:
    """Queue the script with its `arguments`, and return the job's id."""
    command = ["--parsable", *options, str(script), *arguments]
    output = _sbatch(command, script.read_text("utf-8"), directory)
    # Some sites' sbatch prints a banner first.
    if ids := re.findall(r"^(?:Submitted batch job )?(\d+)(?:;\S+)?$", output, re.MULTILINE):
        return str(ids[-1])
    raise Unanswered(f"sbatch named no job; it said: {output.strip()}")


def jobs_of(script: Path) -> list[str]:
    """This user's waiting and running jobs that were submitted from this file."""
    done = _ask("squeue", "-h", "-a", "-u", str(os.getuid()), "-o", "%F|%o")
    listed = (line.partition("|") for line in done.stdout.splitlines())
    return [name for name, _, command in listed if f"{command} ".startswith(f"{script} ")]


def rehearse(script: str, options: Sequence[str], directory: Path) -> None:
    """Raise UsageError if Slurm would refuse the script."""
    _sbatch(["--test-only", *options], script, directory)


def queued(ids: Sequence[str]) -> list[Queued] | None:
    """Those of the jobs that Slurm still remembers, in order; None if it does not answer."""
    done = _ask("squeue", "-h", "-r", "-t", "all", "-j", ",".join(ids), "-o", "%i|%T|%l|%r")
    if done.returncode and "Invalid job id" not in done.stderr:
        return None
    found = {}
    for line in done.stdout.splitlines():
        if line.count("|") >= 3:
            name, state, limit, reason = line.split("|", 3)
            found[name] = Queued(name, state, None if reason == "None" else reason, seconds(limit))
    return [found[name] for name in ids if name in found]


def accounted_state(job_id: str) -> str | None:
    """How a job ended, where the cluster keeps accounts."""
    done = _ask("sacct", "-n", "-X", "-P", "-o", "State", "-j", job_id)
    words = [] if done.returncode else done.stdout.split()
    return words[0] if words else None


def cancel(ids: Sequence[str], only_pending: bool = False) -> None:
    if ids:
        _ask("scancel", *(["--state=PENDING"] if only_pending else []), *ids)


def node_types(partition: str | None) -> list[NodeType]:
    """The kinds of node in a partition, or in the default one. Empty if Slurm does not say."""
    done = _ask("sinfo", "-h", "-e", "-o", "%P|%c|%G", seconds=5)
    types = []
    for line in done.stdout.splitlines():
        if match := re.fullmatch(r"([^|*]+)(\*?)\|(\d+)\+?\|(.*)", line):
            name, default, cpus, gres = match.groups()
            if name in partition.split(",") if partition else default:
                counts = re.findall(r"(?:^|,)gpu:(?:[^:,(]+:)*(\d+)(?=$|[,(])", gres)
                types.append(NodeType(int(cpus), sum(map(int, counts))))
    return types


def seconds(limit: str) -> float | None:
    """A time limit as squeue prints it; None for UNLIMITED and the like."""
    return parse_time_limit(limit) if limit[:1].isdigit() else None


def outside_any_job() -> dict[str, str]:
    """This process's environment, as it would be on a login node."""
    inside = "SLURM_JOB_ID" in os.environ
    return {k: v for k, v in os.environ.items() if not (inside and _OF_A_JOB.match(k))}


def _sbatch(arguments: list[str], script: str, directory: Path) -> str:
    if shutil.which("sbatch") is None:
        raise UsageError(
            "there is no sbatch on PATH; submit from a cluster's login node, print the script "
            "with --dry-run, or train here with `ringleader run`"
        )
    environment = outside_any_job()
    for option in re.findall(r"^#SBATCH (--[\w-]+)", script, re.MULTILINE):
        environment.pop(_OVERRULING.get(option, ""), None)
    done = subprocess.run(
        ["sbatch", *arguments],
        input=script,
        cwd=directory,
        env=environment,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
    )
    if done.returncode:
        lines = (done.stdout + done.stderr).strip().splitlines()
        if done.returncode < 0 or _UNANSWERED.search(done.stderr):
            raise Unanswered(f"Slurm did not answer sbatch: {' '.join(lines[-1:])}")
        raise UsageError(
            "sbatch refused the job:\n"
            + "".join(f"  {line}\n" for line in lines)
            + "--dry-run shows what was asked for, and `sinfo` what the cluster has."
        )
    return done.stdout


def _ask(*command: str, seconds: float = 60) -> subprocess.CompletedProcess[str]:
    # A user's default filters, such as SQUEUE_PARTITION, would hide the job.
    filters = ("SQUEUE_", "SINFO_", "SCANCEL_")
    environment = {k: v for k, v in os.environ.items() if not k.startswith(filters)}
    return probe(*command, seconds=seconds, env=environment)
