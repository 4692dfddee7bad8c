"""Where a job runs, as the placement options of any command say it."""

import json
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from ringleader.configs.errors import UsageError
from ringleader.launcher.local.horovodrun import Flagged, Flags

if TYPE_CHECKING:
    from ringleader.launcher.jobs.job import Backend

_RESOURCES = ("site", "nodes", "ranks_per_node", "time", "account", "partition")


@dataclass(frozen=True)
class Target(Flags):
    ranks: int | None = None
    hosts: str | None = None
    hostfile: str | None = None
    submit: bool = False
    site: str | None = None
    nodes: int | None = None
    ranks_per_node: int | None = None
    time: str | None = None
    account: str | None = None
    partition: str | None = None
    sbatch_args: list[str] = field(default_factory=list)
    wait: bool = False

    @property
    def is_local(self) -> bool:
        """Whether an option of the local back end was given."""
        return any((self.ranks, self.hosts, self.hostfile))

    @property
    def is_slurm(self) -> bool:
        return any((self.submit, self.sbatch_args, self.overrides()))

    def overrides(self) -> list[str]:
        """The options that are settings too. JSON's quotes keep each value text."""
        given = ((name, getattr(self, name)) for name in _RESOURCES)
        return [
            f"resources.{name}={json.dumps(value, ensure_ascii=False)}"
            for name, value in given
            if value is not None
        ]

    def backend(self) -> "Backend":
        if self.is_local and self.is_slurm:
            raise UsageError(
                "-n, -H and --hostfile start ranks from here; for a Slurm job, use --nodes and "
                "--ranks-per-node"
            )
        if self.is_slurm:
            from ringleader.launcher.slurm.backend import Slurm

            return Slurm(self.sbatch_args, self.wait)

        from ringleader.launcher.local.backend import Local
        from ringleader.launcher.local.starters import choose_starter

        starter = choose_starter(self.ranks, self.hosts, self.hostfile, self)
        return Local(Flagged(starter, self) if self.given() else starter, self.verbose)
