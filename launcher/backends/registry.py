"""Which back end serves a target or a job record. Each is imported only once it is needed."""

from pkgutil import resolve_name
from typing import cast

from ringleader.configs.errors import UsageError
from ringleader.launcher.backends.base import Backend, QueueingBackend
from ringleader.launcher.target import Target

_BACKENDS = {
    "local": "ringleader.launcher.backends.local.backend:Local",
    "slurm": "ringleader.launcher.backends.slurm.backend:Slurm",
}


def backend_named(name: str) -> type[Backend]:
    if name not in _BACKENDS:
        raise UsageError(f"this Ringleader has no back end named {name}; upgrade it")
    return cast(type[Backend], resolve_name(_BACKENDS[name]))


def backend_for(target: Target) -> Backend:
    if not target.queued:
        return backend_named("local")(target)
    return scheduler_for(target)


def scheduler_for(target: Target) -> QueueingBackend:
    if target.names_ranks:
        raise UsageError(
            "-n, -H and --hostfile start ranks from here; for a Slurm job, use --nodes and "
            "--ranks-per-node"
        )
    return cast(QueueingBackend, backend_named("slurm")(target))
