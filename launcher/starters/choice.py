"""Where the local back end puts its ranks, and the command that starts them there."""

import os
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from ringleader.cluster.hosts import Hosts, distribute, parse_hosts, read_hostfile
from ringleader.configs.errors import UsageError
from ringleader.configs.units import counted
from ringleader.launcher.gpus import count_gpus, refuse_shared_gpus
from ringleader.launcher.jobs.job import Job
from ringleader.launcher.messages import abridged, tell
from ringleader.launcher.starters import allocation, mpi
from ringleader.launcher.starters.line import SrunLine, StartLine, on_this_host
from ringleader.launcher.starters.other_job import InOtherJob
from ringleader.launcher.starters.schedulers import SchedulerJob, current_job
from ringleader.launcher.starters.ssh import ANSWER_SECONDS, OverSsh, is_this_host
from ringleader.launcher.target import Flags


@dataclass(frozen=True)
class ThisHost:
    ranks: int
    remembered: bool = True  # not a job's own number, since the next job may be larger
    cpus: tuple[int, ...] = ()  # its share, beside other jobs
    gpus: tuple[str, ...] = ()

    def line(self, added: Iterable[str]) -> StartLine:
        wrapper = ["env", f"CUDA_VISIBLE_DEVICES={','.join(self.gpus)}"] if self.gpus else []
        if self.cpus:
            wrapper += ["taskset", "--cpu-list", ",".join(map(str, self.cpus))]
        return replace(on_this_host(mpi.find_mpirun(), self.ranks), wrapper=wrapper)

    def check(self, job: Job) -> None:
        remedy = "lower -n, or hide the GPUs with CUDA_VISIBLE_DEVICES= to train on the CPU"
        refuse_shared_gpus(self.ranks, count_gpus(), "this host", remedy)

    def options(self) -> dict[str, Any]:
        return {"ranks": self.ranks if self.remembered else None}

    def without(self, hosts: Collection[str]) -> None:
        """There is no other."""


Destination = ThisHost | OverSsh | allocation.InAllocation | InOtherJob


@dataclass(frozen=True)
class Starter:
    destination: Destination
    flags: Flags

    @property
    def ranks(self) -> int:
        return self.destination.ranks

    @property
    def uses_srun(self) -> bool:
        return isinstance(self.destination.line(()), SrunLine)

    def command(self, added: Iterable[str] = ()) -> list[str]:
        """What goes in front of each rank's own command.

        `added` names the variables that it will be run with, beyond this process's own.
        """
        line = replace(self.destination.line(added), arguments=self.flags.mpi_words())
        if line.arguments and isinstance(line, SrunLine):
            raise UsageError(
                "--mpi-args is for mpirun, and this allocation's ranks start through srun; "
                "set OMPI_MCA_* variables instead"
            )
        if interface := self.flags.network_interface:
            line = line.confined_to(interface)
        settings = [f"{name}={value}" for name, value in self.flags.variables().items()]
        return [*line.words(), "env", *settings] if settings else line.words()

    def check(self, job: Job) -> None:
        """Raise UsageError if the ranks cannot be started."""
        if self.flags.autotune and job.trains:
            raise UsageError(
                "--autotune is for your own command; it would change the order of additions, and "
                "a resume of this config would no longer be exact"
            )
        self.command()
        self.destination.check(job)

    @property
    def is_on_this_host(self) -> bool:
        return isinstance(self.destination, ThisHost)

    def without(self, hosts: Collection[str]) -> Self | None:
        """The same number of ranks on the other hosts, if those have the slots for them."""
        destination = self.destination.without(hosts)
        return replace(self, destination=destination) if destination else None

    def options(self) -> dict[str, Any]:
        """The fields of a Target with which `resume` arrives at the same starter."""
        return self.destination.options() | self.flags.given()


def choose_starter(
    ranks: int | None, hosts: str | None, hostfile: str | None, flags: Flags | None = None
) -> Starter:
    flags, listed = flags or Flags(), listed_hosts(hosts, hostfile)
    return Starter(_on_hosts(listed, ranks, flags) if listed else _here(ranks, flags), flags)


def listed_hosts(hosts: str | None, hostfile: str | None) -> Hosts | None:
    if hosts is not None and hostfile is not None:
        raise UsageError("-H and --hostfile both name the hosts; give one of them")
    if hostfile is not None:
        return read_hostfile(Path(os.path.expanduser(hostfile)))
    return None if hosts is None else parse_hosts(hosts)


def _here(ranks: int | None, flags: Flags) -> Destination:
    if job := current_job():
        return _in_job(job, ranks, flags)
    nodes = allocation.current_nodes()
    # A shell from `srun --pty` on the only node already holds all that there is.
    if nodes and not (len(nodes) == 1 and allocation.in_step()):
        return allocation.InAllocation(nodes, ranks)
    return ThisHost(ranks or count_gpus() or 1)


def _on_hosts(hosts: Hosts, ranks: int | None, flags: Flags) -> Destination:
    room = sum(hosts.slots.values())
    if ranks and ranks > room and hosts.counted:
        raise UsageError(f"-n asks for {ranks} ranks, but the hosts have {room} slots in all")
    slots = distribute(hosts.slots, ranks or room)
    if all(map(is_this_host, slots)):
        return ThisHost(ranks or room)
    job = None
    with suppress(UsageError):  # the named hosts need no node file
        job = current_job()
    if job and (named := job.own(hosts.slots)):
        return _in_job(job, ranks or room, flags, named)
    return OverSsh(slots, flags.ssh_port, flags.start_timeout or ANSWER_SECONDS, hosts.slots)


def _in_job(
    job: SchedulerJob, ranks: int | None, flags: Flags, named: dict[str, int] | None = None
) -> Destination:
    destination: Destination
    if job.is_this_host_alone:
        count = ranks or count_gpus() or sum(job.tasks.values())
        destination, slots = ThisHost(count, bool(ranks)), dict.fromkeys(job.tasks, count)
    else:
        destination = InOtherJob.planned(job, flags, ranks, named)
        slots = destination.slots
    shown = abridged([f"{host}:{count}" for host, count in slots.items()], 8)
    tell(f"{job.name}: {counted(destination.ranks, 'rank')} on {', '.join(shown)}")
    return destination
