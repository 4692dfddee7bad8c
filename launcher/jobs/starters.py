"""Where the local back end puts its ranks, and the command that starts them there."""

import os
from dataclasses import dataclass
from typing import Any, Protocol

from ringleader.configs.errors import UsageError
from ringleader.launcher.gpus import count_gpus
from ringleader.launcher.jobs import mpi


class Starter(Protocol):
    @property
    def ranks(self) -> int: ...

    def command(self) -> list[str]:
        """What goes in front of each rank's own command."""

    def check(self) -> None:
        """Raise UsageError if the ranks cannot be started."""

    def options(self) -> dict[str, Any]:
        """The fields of a Target with which `resume` arrives at the same starter."""


@dataclass(frozen=True)
class ThisHost:
    ranks: int

    def command(self) -> list[str]:
        return mpi.local_command(mpi.find_mpirun(), self.ranks)

    def check(self) -> None:
        mpi.find_mpirun()
        # NCCL lets ranks share a GPU only if each claims to be on a host of its own.
        if 0 < (gpus := count_gpus()) < self.ranks and "NCCL_HOSTID" not in os.environ:
            raise UsageError(
                f"{self.ranks} ranks need a GPU each, and this host offers {gpus}; lower -n, or "
                "hide the GPUs with CUDA_VISIBLE_DEVICES= to train on the CPU"
            )

    def options(self) -> dict[str, Any]:
        return {"ranks": self.ranks}


def choose_starter(ranks: int | None, hosts: str | None, hostfile: str | None) -> Starter:
    return ThisHost(ranks or count_gpus() or 1)
