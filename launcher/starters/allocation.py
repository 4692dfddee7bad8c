"""Starting ranks in the Slurm allocation that this process is already inside."""

import os
import re
import subprocess
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from typing import Any, Self

from ringleader.cluster.hosts import distribute, expand, expand_counts
from ringleader.cluster.supervision.failing_hosts import slots_without
from ringleader.configs.errors import UsageError
from ringleader.launcher.gpus import refuse_shared_gpus, sharing_gpus
from ringleader.launcher.jobs.job import Job
from ringleader.launcher.starters import mpi
from ringleader.launcher.starters.line import SrunLine, StartLine, on_hosts

_SHARE = re.compile(r"^\s+Nodes=(\S+) CPU_IDs=(\S+) .*?GRES(?:_IDX)?=(\S*)", re.MULTILINE)
# gpu:2(IDX:0-1), gpu:a100:4(IDX:0-3), or in older releases gpu(IDX:0-1)
_GPU_INDICES = re.compile(r"(?:^|,)gpu\b[^(]*\(IDX:([\d,-]+)\)")


@dataclass(frozen=True)
class NodeShare:
    cpus: int
    gpus: int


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
    query = ["scontrol", "--details", "show", "job", job]
    try:
        answer = subprocess.run(query, capture_output=True, text=True, errors="replace")
    except FileNotFoundError:
        if os.environ.get("SLURM_JOB_NUM_NODES", "1") == "1":
            return {}
        raise UsageError(
            f"Slurm job {job} has several nodes, but scontrol and srun are not on PATH; start "
            "the ranks from outside, with `srun ... python -m ringleader.trainer CONFIG`"
        ) from None
    # The last task of an array has the array's own id, under which all its tasks are listed.
    records = re.split(r"^(?=JobId=)", answer.stdout, flags=re.MULTILINE)
    record = next((text for text in records if text.startswith(f"JobId={job} ")), "")
    if "JobState=RUNNING" not in record:
        reason = answer.stderr.strip() or "it is no longer running"
        raise UsageError(
            f"this shell belongs to Slurm job {job}, which cannot be used ({reason}); "
            "get a new allocation, or unset SLURM_JOB_ID to start the ranks on this host"
        )
    return read_nodes(record)


def in_step() -> bool:
    """Whether srun started this process. salloc's interactive step has a number out of range."""
    return 0 <= int(os.environ.get("SLURM_STEP_ID", -1)) < 0xFFFFFFF0


def _asked_tasks() -> list[int]:
    """Tasks by node, if the allocation was made for a number of tasks."""
    if in_step() or not {"SLURM_NTASKS", "SLURM_NTASKS_PER_NODE"} & os.environ.keys():
        return []
    return expand_counts(os.environ.get("SLURM_TASKS_PER_NODE", ""))


@dataclass(frozen=True)
class InAllocation:
    nodes: dict[str, NodeShare]
    asked: int | None  # by -n
    moved: dict[str, int] | None = None  # the slots, once a node has been left out

    @property
    def slots(self) -> dict[str, int]:
        room = self._room()
        return self.moved or distribute(room, self.asked or sum(room.values()))

    def without(self, hosts: Collection[str]) -> Self | None:
        slots = slots_without(hosts, self._room(), self.ranks)
        return replace(self, moved=slots) if slots else None

    def _room(self) -> dict[str, int]:
        """One rank for each task that was asked for, else for each GPU, else for each node."""
        slots = {name: node.gpus for name, node in self.nodes.items() if node.gpus}
        tasks = dict(zip(self.nodes, _asked_tasks(), strict=False))
        if len(tasks) == len(self.nodes) and not (
            slots and (self.asked or 0) > sum(tasks.values())
        ):
            slots = tasks
        return slots or dict.fromkeys(self.nodes, 1)

    @property
    def ranks(self) -> int:
        return sum(self.slots.values())

    def line(self, added: Iterable[str]) -> StartLine:
        if not {"SLURM_GPUS", "SLURM_GPUS_PER_TASK"} & os.environ.keys():
            return self._line()
        gpus = sum(self.nodes[name].gpus for name in self.slots)
        return replace(self._line(), wrapper=sharing_gpus(gpus))

    def check(self, job: Job) -> None:
        for name, ranks in self.slots.items():
            refuse_shared_gpus(ranks, self.nodes[name].gpus, name, "lower -n, or allocate more")

    def options(self) -> dict[str, Any]:
        return {"ranks": self.asked}

    def _line(self) -> StartLine:
        if "SLURM_MPI_TYPE" in os.environ:
            return self._srun()
        try:
            mpirun = mpi.find_mpirun()
        except UsageError:
            return self._srun()  # an MPI without one, as on a Cray, is made for the site's srun
        # srun comes first, because under mpirun a time limit or scancel leaves no time to save.
        pmi = mpi.suitable_pmi(mpi.pmi_types(), mpirun)
        return self._srun(pmi) if pmi else on_hosts(mpirun, self.slots)

    def _srun(self, pmi: str | None = None) -> SrunLine:
        slots = self.slots
        options = [f"--nodes={len(slots)}", "--input=0"]
        alike = len({(ranks, self.nodes[name]) for name, ranks in slots.items()}) == 1
        if not alike:
            each = ",".join(name for name, ranks in slots.items() for _ in range(ranks))
            options += ["--distribution=arbitrary", f"--nodelist={each}"]
        elif len(slots) < len(self.nodes):
            options.append(f"--nodelist={','.join(slots)}")
        cpus = min(self.nodes[name].cpus // ranks for name, ranks in slots.items())
        if not cpus:
            options.append("--overcommit")
        if in_step():  # which holds the resources, and whose CPU mask would be inherited
            options += ["--overlap", "--cpu-bind=none"]
        return SrunLine(
            ranks=self.ranks,
            ranks_per_node=self.ranks // len(slots) if alike else None,
            cpus_per_rank=cpus or 1,
            pmi=pmi,
            options=options,
        )
