"""Where the local back end puts its ranks, and the command that starts them there."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from ringleader.cluster.hosts import Hosts, distribute, parse_hosts, read_hostfile
from ringleader.configs.errors import UsageError
from ringleader.launcher.gpus import count_gpus, refuse_shared_gpus
from ringleader.launcher.jobs import mpi
from ringleader.launcher.jobs.job import Job
from ringleader.launcher.local import allocation
from ringleader.launcher.local.horovodrun import Flags
from ringleader.launcher.local.ssh import ANSWER_SECONDS, OverSsh, is_this_host


class Starter(Protocol):
    @property
    def ranks(self) -> int: ...

    def command(self, added: Iterable[str] = ()) -> list[str]:
        """What goes in front of each rank's own command.

        `added` names the variables that it will be run with, beyond this process's own.
        """

    def check(self, job: Job) -> None:
        """Raise UsageError if the ranks cannot be started."""

    def options(self) -> dict[str, Any]:
        """The fields of a Target with which `resume` arrives at the same starter."""


@dataclass(frozen=True)
class ThisHost:
    ranks: int

    def command(self, added: Iterable[str] = ()) -> list[str]:
        return mpi.local_command(mpi.find_mpirun(), self.ranks)

    def check(self, job: Job) -> None:
        mpi.find_mpirun()
        remedy = "lower -n, or hide the GPUs with CUDA_VISIBLE_DEVICES= to train on the CPU"
        refuse_shared_gpus(self.ranks, count_gpus(), "this host", remedy)

    def options(self) -> dict[str, Any]:
        return {"ranks": self.ranks}


def choose_starter(
    ranks: int | None, hosts: str | None, hostfile: str | None, flags: Flags | None = None
) -> Starter:
    flags = flags or Flags()
    if hosts is not None and hostfile is not None:
        raise UsageError("-H and --hostfile both name the hosts; give one of them")
    if hosts is not None:
        return _on_hosts(parse_hosts(hosts), ranks, flags)
    if hostfile is not None:
        return _on_hosts(read_hostfile(Path(hostfile).expanduser()), ranks, flags)
    nodes = allocation.current_nodes()
    # A shell from `srun --pty` on the only node already holds all that there is.
    if nodes and not (len(nodes) == 1 and allocation.in_step()):
        return allocation.InAllocation(nodes, ranks)
    return ThisHost(ranks or count_gpus() or 1)


def _on_hosts(hosts: Hosts, ranks: int | None, flags: Flags) -> Starter:
    room = sum(hosts.slots.values())
    if ranks and ranks > room and hosts.counted:
        raise UsageError(f"-n asks for {ranks} ranks, but the hosts have {room} slots in all")
    slots = distribute(hosts.slots, ranks or room)
    if all(map(is_this_host, slots)):
        return ThisHost(ranks or room)
    return OverSsh(slots, flags.ssh_port, flags.start_timeout or ANSWER_SECONDS)
