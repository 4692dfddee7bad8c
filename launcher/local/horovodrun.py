"""horovodrun's flags for tuning, as changes to the command that starts the ranks."""

import os
import shlex
from collections.abc import Iterable
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any

from ringleader.configs.errors import UsageError

if TYPE_CHECKING:
    from ringleader.launcher.jobs.job import Job
    from ringleader.launcher.jobs.mpi import Mpirun
    from ringleader.launcher.local.starters import Starter

_MCA = ("--mca", "-mca", "--gmca", "-gmca")


@dataclass(frozen=True)
class Flags:
    ssh_port: int | None = None
    network_interface: str | None = None
    start_timeout: int | None = None
    fusion_threshold_mb: int | None = None
    cycle_time_ms: float | None = None
    timeline_filename: str | None = None
    autotune: bool = False
    mpi_args: str | None = None
    verbose: bool = False

    def given(self) -> dict[str, Any]:
        values = ((field.name, getattr(self, field.name)) for field in fields(Flags))
        return {name: value for name, value in values if value is not None and value is not False}

    def variables(self) -> dict[str, object]:
        megabytes, timeline = self.fusion_threshold_mb, self.timeline_filename
        values = {
            "HOROVOD_FUSION_THRESHOLD": megabytes and megabytes << 20,
            "HOROVOD_CYCLE_TIME": self.cycle_time_ms,
            "HOROVOD_TIMELINE": timeline and os.path.abspath(timeline),
            "HOROVOD_AUTOTUNE": 1 if self.autotune else None,
            "NCCL_SOCKET_IFNAME": self.network_interface,
        }
        return {name: value for name, value in values.items() if value is not None}

    def mpi_words(self, mpirun: "Mpirun") -> list[str]:
        try:
            words = shlex.split(self.mpi_args or "")
        except ValueError as error:
            raise UsageError(f"--mpi-args: {str(error).lower()}") from None
        if not (name := self.network_interface):
            return words
        if not mpirun.open_mpi:
            return ["-iface", name, *words]
        ours = [word for pair in mpirun.confined_to(name).items() for word in ("--mca", *pair)]
        return [*_without_repeats(ours, words), *words]


@dataclass(frozen=True)
class Flagged:
    """A starter with these flags applied."""

    starter: "Starter"
    flags: Flags

    @property
    def ranks(self) -> int:
        return self.starter.ranks

    def command(self, added: Iterable[str] = ()) -> list[str]:
        from ringleader.launcher.jobs.mpi import find_mpirun

        command = self.starter.command(added)
        if self.flags.mpi_args or self.flags.network_interface:
            if os.path.basename(command[0]) == "srun":
                raise UsageError(
                    "--mpi-args and --network-interface are for mpirun, and this allocation's "
                    "ranks start through srun; set OMPI_MCA_* variables instead"
                )
            words = self.flags.mpi_words(find_mpirun())
            command = [*_without_repeats(command, words), *words]
        settings = [f"{name}={value}" for name, value in self.flags.variables().items()]
        return [*command, "env", *settings] if settings else command

    def check(self, job: "Job") -> None:
        if self.flags.autotune and job.trains:
            raise UsageError(
                "--autotune is for your own command; it would change the order of additions, and "
                "a resume of this config would no longer be exact"
            )
        self.command()
        self.starter.check(job)

    def options(self) -> dict[str, Any]:
        return self.starter.options() | self.flags.given()


def _without_repeats(ours: list[str], theirs: list[str]) -> list[str]:
    """mpirun refuses an option that comes twice, so ours give way to the user's."""
    settings = {theirs[n + 1] for n, word in enumerate(theirs[:-1]) if word in _MCA}
    options = {word.lstrip("-") for word in theirs if word.startswith("-")}
    kept, place = [], 0
    while place < len(ours):
        word = ours[place]
        count = 3 if word in _MCA else 2 if word in ("--bind-to", "--map-by") else 1
        repeated = ours[place + 1] in settings if count == 3 else word.lstrip("-") in options
        kept += [] if repeated and count > 1 else ours[place : place + count]
        place += count
    return kept
