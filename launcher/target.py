"""Where a job runs, as the placement options of any command say it."""

import json
import os
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any

from ringleader.configs.errors import UsageError

_RESOURCES = ("site", "nodes", "ranks_per_node", "gpu_type", "time", "account", "partition")


@dataclass(frozen=True)
class Flags:
    """horovodrun's, for tuning."""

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
            "GLOO_SOCKET_IFNAME": self.network_interface,
        }
        return {name: value for name, value in values.items() if value is not None}

    def mpi_words(self) -> list[str]:
        try:
            return shlex.split(self.mpi_args or "")
        except ValueError as error:
            raise UsageError(f"--mpi-args: {str(error).lower()}") from None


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
    exclusive: bool = False  # queued jobs of one name run one at a time
    gpu_type: str | None = None
    after: list[str] = field(default_factory=list)  # the run folders that must finish first
    after_any: bool = False  # it is enough that they have ended, however they did

    @property
    def names_ranks(self) -> bool:
        """Whether an option for starting the ranks from here was given."""
        return any((self.ranks, self.hosts, self.hostfile))

    @property
    def queued(self) -> bool:
        """Whether an option for a scheduler was given."""
        return any((self.submit, self.sbatch_args, self.after, self.overrides()))

    def overrides(self) -> list[str]:
        """The options that are settings too."""
        given = {f"resources.{name}": getattr(self, name) for name in _RESOURCES}
        return as_overrides({key: value for key, value in given.items() if value is not None})


def as_overrides(settings: Mapping[str, object]) -> list[str]:
    """As the command line spells them. JSON's quotes keep text text."""
    words = []
    for key, value in settings.items():
        try:
            text = json.dumps(value, ensure_ascii=False, allow_nan=False, default=_plain)
        except (TypeError, ValueError):
            raise UsageError(
                f"{key}: {value!r} cannot be a setting; use finite numbers, text, paths, lists "
                "and dicts"
            ) from None
        words.append(f"{key}={text}")
    return words


def _plain(value: Any) -> object:
    """NumPy's numbers and arrays, and paths."""
    return value.tolist() if hasattr(value, "tolist") else os.fspath(value)
