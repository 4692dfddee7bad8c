"""Starting ranks in the Slurm allocation that this process is already inside."""

import os
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

from ringleader.cluster.hosts import distribute, expand, expand_counts
from ringleader.cluster.placement import threads_per_core
from ringleader.cluster.supervision.failing_hosts import slots_without
from ringleader.configs.errors import UsageError
from ringleader.launcher import slurm_variables
from ringleader.launcher.gpus import GPU_BINDING, refuse_shared_gpus, sharing_gpus
from ringleader.launcher.jobs.job import Job
from ringleader.launcher.messages import tell
from ringleader.launcher.outage import patiently
from ringleader.launcher.probe import MISSING, probe
from ringleader.launcher.starters import mpi, pmi
from ringleader.launcher.starters.line import SrunLine, StartLine, in_other_job

_SHARE = re.compile(r"^\s+Nodes=(\S+) CPU_IDs=(\S+) .*?GRES(?:_IDX)?=(\S*)", re.MULTILINE)
# gpu:2(IDX:0-1), gpu:a100:4(IDX:0-3), or in older releases gpu(IDX:0-1)
_GPU_INDICES = re.compile(r"(?:^|,)gpu\b[^(]*\(IDX:([\d,-]+)\)")


@dataclass(frozen=True)
class NodeShare:
    cpus: int
    gpus: int


@dataclass(frozen=True)
class Part:
    """What each rank of a step has to itself, while other steps run beside it."""

    cpus: int
    has_gpu: bool


def read_nodes(description: str) -> dict[str, NodeShare]:
    """The job's share of each node, from `scontrol --details show job`."""

    def count(ranges: str) -> int:
        return len(expand(f"[{ranges}]"))

    return {
        name: NodeShare(count(cpus), sum(map(count, _GPU_INDICES.findall(gres))))
        for names, cpus, gres in _SHARE.findall(description)
        for name in expand(names)
    }


def current_nodes() -> dict[str, NodeShare]:
    """Nothing outside an allocation, or where Slurm's commands are out of reach (a container)."""
    job = os.environ.get("SLURM_JOB_ID")
    if not job:
        return {}
    if in_step() and os.environ.get("SLURM_PROCID", "0") != "0":
        raise UsageError(
            "srun started this command once for each task, but it starts the ranks itself; "
            "leave srun out, or have srun start `python -m ringleader.trainer CONFIG`"
        )
    # The environment does not tell a salloc shell about its GPUs, nor that its job has ended.
    answer = patiently(lambda: probe("scontrol", "--details", "show", "job", job))
    if answer.returncode == MISSING:
        if os.environ.get("SLURM_JOB_NUM_NODES", "1") == "1":
            return {}
        raise UsageError(
            f"Slurm job {job} has several nodes, but scontrol and srun are not on PATH; start "
            "the ranks from outside, with `srun ... python -m ringleader.trainer CONFIG`"
        )
    # The last task of an array has the array's own id, under which all its tasks are listed.
    records = re.split(r"^(?=JobId=)", answer.stdout, flags=re.MULTILINE)
    record = next((text for text in records if text.startswith(f"JobId={job} ")), "")
    if "JobState=RUNNING" not in record:
        reason = answer.stderr.strip() or "it is no longer running"
        raise UsageError(
            f"this shell belongs to Slurm job {job}, which cannot be used ({reason}); "
            "get a new allocation, or unset SLURM_JOB_ID to start the ranks on this host"
        )
    return _as_steps_count(read_nodes(record))


def _as_steps_count(nodes: dict[str, NodeShare]) -> dict[str, NodeShare]:
    """CPU_IDs has every thread of each core, even those that the job may not use."""
    usable = expand_counts(os.environ.get("SLURM_JOB_CPUS_PER_NODE", ""))
    if len(usable) != len(nodes):
        return nodes
    pairs = zip(nodes.items(), usable, strict=True)
    return {name: replace(node, cpus=min(node.cpus, cpus)) for (name, node), cpus in pairs}


def cpus_per_core(nodes: Collection[str]) -> int:
    """How many of the job's CPUs make a core, which Slurm gives to only one step."""
    answer = patiently(lambda: probe("sinfo", "-h", "-a", "-e", "-n", ",".join(nodes), "-o", "%Z"))
    present = max((int(word) for word in answer.stdout.split() if word.isdecimal()), default=1)
    return min(present, threads_per_core(os.environ) or present)


def in_step() -> bool:
    """Whether srun started this process. salloc's interactive step has a number out of range."""
    return 0 <= int(os.environ.get("SLURM_STEP_ID", -1)) < 0xFFFFFFF0


def _asked_tasks() -> list[int]:
    """Tasks by node, if the allocation was made for a number of tasks."""
    if in_step() or not {"SLURM_NTASKS", "SLURM_NTASKS_PER_NODE"} & os.environ.keys():
        return []
    return expand_counts(os.environ.get("SLURM_TASKS_PER_NODE", ""))


def _tasks_are_made_up(nodes: int) -> bool:
    """Given --threads-per-core and no tasks, salloc and sbatch claim a task for each thread."""
    threads = int(os.environ.get("SLURM_THREADS_PER_CORE", 0))
    made_up = os.environ.get("SLURM_NTASKS") == str(nodes * threads)
    return made_up and "SLURM_NTASKS_PER_NODE" not in os.environ


@dataclass(frozen=True)
class InAllocation:
    nodes: dict[str, NodeShare]
    asked: int | None  # by -n
    moved: dict[str, int] | None = None  # the slots, once a node has been left out or shared out
    part: Part | None = None

    @property
    def slots(self) -> dict[str, int]:
        room = self._room()
        return self.moved or distribute(room, self.asked or sum(room.values()))

    def without(self, hosts: Collection[str]) -> Self | None:
        slots = slots_without(hosts, self._room(), self.ranks)
        return replace(self, moved=slots) if slots and not self.part else None

    @property
    def divides_nodes(self) -> bool:
        """Whether Slurm keeps apart the steps on one node. Those within a step overlap."""
        return bool(self._start.pmi) and not in_step()

    def _room(self) -> dict[str, int]:
        """One rank for each task that was asked for, else for each GPU, else for each node."""
        slots = {name: node.gpus for name, node in self.nodes.items() if node.gpus}
        tasks = dict(zip(self.nodes, _asked_tasks(), strict=False))
        by_gpus = (self.asked or 0) > sum(tasks.values()) or _tasks_are_made_up(len(self.nodes))
        if len(tasks) == len(self.nodes) and not (slots and by_gpus):
            slots = tasks
        return slots or dict.fromkeys(self.nodes, 1)

    @property
    def ranks(self) -> int:
        return sum(self.slots.values())

    def line(self, added: Iterable[str]) -> StartLine:
        line, gpus = self._line(), sum(self.nodes[name].gpus for name in self.slots)
        wrapper = slurm_variables.srun_wrapper()
        if self.part and self.part.has_gpu and self.divides_nodes:
            wrapper += ["env", "-u", "SLURM_GPUS_PER_NODE", *sharing_gpus(self.ranks)]
        elif gpus and {"SLURM_GPUS", *GPU_BINDING} & os.environ.keys():
            wrapper += sharing_gpus(gpus)
        return replace(line, wrapper=wrapper)

    def check(self, job: Job) -> None:
        for name, ranks in self.slots.items():
            refuse_shared_gpus(ranks, self.nodes[name].gpus, name, "lower -n, or allocate more")
        for note in slurm_variables.srun_notes():
            tell(note)
        if self._start.warning:
            tell(f"warning: {self._start.warning}")

    def options(self) -> dict[str, Any]:
        return {"ranks": self.asked}

    @cached_property
    def _start(self) -> pmi.Choice:
        return pmi.choose(pmi.offer(patient=True), pmi.library())

    def _line(self) -> StartLine:
        chosen = self._start.pmi
        return self._srun(chosen) if chosen else in_other_job(mpi.find_mpirun(), self.slots, (), ())

    def _srun(self, chosen: str) -> SrunLine:
        slots = self.slots
        options = [f"--nodes={len(slots)}", "--input=0"]
        alike = len({(ranks, self.nodes[name]) for name, ranks in slots.items()}) == 1
        if not alike:
            each = ",".join(name for name, ranks in slots.items() for _ in range(ranks))
            options += ["--distribution=arbitrary", f"--nodelist={each}"]
        elif len(slots) < len(self.nodes):
            options.append(f"--nodelist={','.join(slots)}")
        cpus = min(self.nodes[name].cpus // ranks for name, ranks in slots.items())
        asked = os.environ.get("SLURM_CPUS_PER_TASK", "")
        if asked.isdecimal() and list(slots.values()) == _asked_tasks():
            cpus = min(cpus, int(asked))
        binds = "SLURM_CPU_BIND" in os.environ and not in_step()  # or it is that step's mask
        if self.part and self.divides_nodes:
            # With --mem=0 a step may use the job's memory, and keeps none from the others.
            options += ["--exact", "--mem=0", "--cpu-bind=cores"]
            cpus, binds = self.part.cpus, True
        if not cpus:
            options.append("--overcommit")
        if in_step():  # which holds the resources
            options.append("--overlap")
        return SrunLine(
            ranks=self.ranks,
            ranks_per_node=self.ranks // len(slots) if alike else None,
            cpus_per_rank=cpus or 1,
            pmi=chosen,
            binds=binds,
            options=options,
        )
