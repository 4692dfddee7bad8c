"""Which rank this process is, and which cores, threads and GPU are its share."""

import hashlib
import math
import os
import re
import socket
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import psutil

from ringleader.cluster import protocol
from ringleader.cluster.gpus import Gpu
from ringleader.cluster.hosts import expand_counts
from ringleader.cluster.processes import boot_id

# Most specific first: ranks that mpirun starts inside a job inherit Slurm's variables too.
_RANK_VARIABLES = (
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
)
_LOCAL_RANK_VARIABLES = (
    ("OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE"),
    ("MPI_LOCALRANKID", "MPI_LOCALNRANKS"),
)
_JOB_VARIABLES = (
    "PMIX_NAMESPACE",
    "OMPI_MCA_orte_precondition_transports",
    "OMPI_MCA_orte_hnp_uri",
    "SLURM_JOB_ID",
    "SLURM_RESTART_COUNT",
)
_DEVICE_VARIABLES = ("CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES")
_CPUS = Path("/sys/devices/system/cpu")
_CGROUP = Path("/sys/fs/cgroup")

Core = tuple[int, ...]  # its hardware threads


@dataclass(frozen=True)
class Started:
    """What the starter of this process said, before MPI has had its say."""

    rank: int
    size: int
    launch: str
    by_launcher: bool

    @classmethod
    def read(cls, environment: Mapping[str, str] = os.environ) -> "Started":
        rank, size = 0, 1
        for rank_name, size_name in _RANK_VARIABLES:
            if rank_name in environment and size_name in environment:
                rank, size = int(environment[rank_name]), int(environment[size_name])
                break
        size = int(environment.get(protocol.RANKS, size))
        launch = environment.get(protocol.LAUNCH)
        return cls(rank, size, launch or _own_launch_name(environment, size), launch is not None)


def _own_launch_name(environment: Mapping[str, str], size: int) -> str:
    """A name that ranks started together arrive at without talking to each other."""
    shared = [environment.get(name, "") for name in _JOB_VARIABLES]
    if size > 1 and "SLURM_STEP_ID" in environment and "OMPI_COMM_WORLD_RANK" not in environment:
        shared.append(environment["SLURM_STEP_ID"])
    elif size == 1 or "PMIX_NAMESPACE" not in environment:
        starter = psutil.Process(os.getppid() if size > 1 else None)
        shared += [socket.gethostname(), str(starter.pid), str(starter.create_time())]
    return f"direct-{hashlib.sha256(' '.join(shared).encode()).hexdigest()[:12]}.0"


@dataclass(frozen=True)
class RankResources:
    """What one rank was given."""

    host: str
    cores: tuple[Core, ...]  # physical ones
    devices: str
    cpus_per_task: int | None = None  # Slurm's word, which holds even where it binds nothing
    quota: int | None = None  # a container's CPU limit
    machine: str = ""  # containers on one machine have host names of their own
    gpus: tuple[Gpu, ...] = ()  # those that it sees, for a rank that has asked the driver

    @classmethod
    def read(cls, environment: Mapping[str, str] = os.environ) -> "RankResources":
        cpus = environment.get("SLURM_CPUS_PER_TASK", "")
        threads = threads_per_core(environment)
        return cls(
            host=socket.gethostname(),
            cores=tuple(core[:threads] for core in _physical_cores(os.sched_getaffinity(0))),
            devices=" ".join(environment.get(name, "all") for name in _DEVICE_VARIABLES),
            cpus_per_task=int(cpus) if cpus.isdigit() else None,
            quota=_quota(),
            machine=boot_id(),
        )


@dataclass(frozen=True)
class Placement:
    cpus: tuple[int, ...]
    threads: int
    device: int  # among the devices that this rank sees, modulo their number

    def bind(self) -> None:
        for thread in psutil.Process().threads():
            with suppress(ProcessLookupError):
                os.sched_setaffinity(thread.id, self.cpus)


def place(rank: int, offers: list[RankResources]) -> Placement:
    """Ranks that were given the same cores or devices divide them; the others keep their own."""
    mine = offers[rank]
    local = [(number, offer) for number, offer in enumerate(offers) if offer.host == mine.host]
    seen, devices = Counter[str](), {}
    for number, offer in local:
        devices[number] = seen[offer.devices]
        seen[offer.devices] += 1
    sharers = [number for number, offer in local if offer.cores == mine.cores]
    units = mine.cores
    if len(units) < len(sharers):
        units = tuple((cpu,) for core in units for cpu in core)
    share = len(units) // len(sharers)
    gpus = {n: offers[n].gpus[devices[n] % len(offers[n].gpus)] for n in sharers if offers[n].gpus}
    # With more ranks than CPUs, pinning would make some ranks always the slow ones.
    own = _deal(units, share, sharers, gpus)[rank] or units
    limits = (share, mine.cpus_per_task, mine.quota and mine.quota // len(local))
    threads = max(1, min(limit for limit in limits if limit is not None))
    return Placement(tuple(cpu for unit in own for cpu in unit), threads, devices[rank])


def _deal(
    cores: Sequence[Core], share: int, ranks: list[int], gpus: Mapping[int, Gpu]
) -> dict[int, list[Core]]:
    """So many cores for each rank: first those of its GPU's NUMA node, then any, in rank order."""
    free, dealt = list(cores), {rank: list[Core]() for rank in ranks}
    for anywhere in (False, True):
        for rank, own in dealt.items():
            near = gpus[rank].cpus if rank in gpus else frozenset()
            own += [core for core in free if anywhere or core[0] in near][: share - len(own)]
            free = [core for core in free if core not in own]
    return dealt


def narrowed(rank: int, offers: list[RankResources], cores: int) -> Placement:
    """The rank's share as if its machine had only so many cores for each rank."""
    mine = offers[rank]
    sharers = [
        n for n, x in enumerate(offers) if (x.machine, x.cores) == (mine.machine, mine.cores)
    ]
    fewer = replace(mine, cores=mine.cores[: cores * len(sharers)])
    return place(sharers.index(rank), [fewer] * len(sharers))


def is_crowded(rank: int, offers: list[RankResources], gpus: int) -> bool:
    """Whether a rank that sees so many GPUs shares its own or, without any, its cores."""
    mine = offers[rank]
    local = [offer for offer in offers if offer.machine == mine.machine]
    if gpus:
        return sum(offer.devices == mine.devices for offer in local) > gpus
    cores = {cpu for offer in local for core in offer.cores for cpu in core[:1]}
    return len(local) > min(len(cores), mine.quota or len(cores))


def place_alone(environment: Mapping[str, str] = os.environ) -> Placement:
    """The same division from the starter's variables, for a rank that cannot ask the others."""
    local, count = local_rank(environment)
    offer = RankResources.read(environment)
    if _is_unbound(environment, count * (offer.cpus_per_task or 0)):
        return place(local, [offer] * count)
    return place(0, [offer])  # the starter has bound it to cores of its own


def _is_unbound(environment: Mapping[str, str], needed: int) -> bool:
    """Whether the other ranks of this host were given the same CPUs."""
    by_mpirun = any(name in environment for name, _ in _LOCAL_RANK_VARIABLES)
    if (masks := environment.get("SLURM_CPU_BIND_LIST")) and not by_mpirun:
        return len(set(masks.split(","))) == 1  # on part of a node, the mask of the whole step
    cpus = os.sched_getaffinity(0)
    return cpus == os.sched_getaffinity(os.getppid()) and len(cpus) >= needed


def threads_per_core(environment: Mapping[str, str]) -> int | None:
    """How many a Slurm job has asked to use. Unless srun binds, a rank is given all the same."""
    if (asked := environment.get("SLURM_THREADS_PER_CORE", "")).isdecimal():
        return int(asked) or None
    return 1 if "nomultithread" in environment.get("SLURM_HINT", "") else None


def local_rank(environment: Mapping[str, str]) -> tuple[int, int]:
    """This rank's number on its host, and how many are there."""
    for rank_name, size_name in _LOCAL_RANK_VARIABLES:
        if rank_name in environment and size_name in environment:
            return int(environment[rank_name]), int(environment[size_name])
    if "SLURM_LOCALID" in environment and "SLURM_STEP_TASKS_PER_NODE" in environment:
        counts = expand_counts(environment["SLURM_STEP_TASKS_PER_NODE"])
        return int(environment["SLURM_LOCALID"]), counts[int(environment.get("SLURM_NODEID", 0))]
    return 0, 1


def _physical_cores(cpus: set[int]) -> tuple[Core, ...]:
    cores: dict[tuple[int, int], list[int]] = {}
    for cpu in sorted(cpus):
        topology = _CPUS / f"cpu{cpu}" / "topology"
        try:
            # core_id would not do: some processors repeat it on each die of a package.
            first_sibling = re.split("[,-]", (topology / "thread_siblings_list").read_text())[0]
            key = int((topology / "physical_package_id").read_text()), int(first_sibling)
        except (OSError, ValueError):
            key = (0, cpu)
        cores.setdefault(key, []).append(cpu)
    return tuple(tuple(cores[key]) for key in sorted(cores))


def _quota() -> int | None:
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):  # v2, v1
        with suppress(OSError, ValueError):
            allowed, period = (int(n) for f in files for n in (_CGROUP / f).read_text().split())
            return math.ceil(allowed / period) if allowed > 0 else None
    return None
