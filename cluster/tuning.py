"""Settings that MPI, NCCL and Horovod read from the environment when they start."""

import os
import socket
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from ringleader.cluster.protocol import HEARTBEAT, SHARE_GPUS
from ringleader.configs.schema import Config

# A user's own value wins over each of these.
_DEFAULTS = {
    # Horovod's thread waits inside MPI, and would take half of the compute core.
    "OMPI_MCA_mpi_yield_when_idle": "1",
}
# For ranks that use Horovod only through Ringleader.
_OWN_DEFAULTS = {
    # The guard's watchdog reports stalls, and knows a long compile from a hang.
    "HOROVOD_STALL_CHECK_DISABLE": "1",
    # The GPU waits for an all-reduce, while the host goes on to queue the update.
    "HOROVOD_ENABLE_ASYNC_COMPLETION": "1",
}
# Open MPI aborts a rank this many seconds after its mpirun is gone. One is too few for a rescue,
# and the guard sees to it that no rank stays behind.
_GUARDED = {"PMIX_MCA_pmix_event_caching_window": "3600"}
# The Horovod that `setup` builds can sleep until a tensor comes, and then needs no pause.
_WAKEFUL = {"HOROVOD_IDLE_TIME": "100", "HOROVOD_CYCLE_TIME": "0.1"}
# Fusion that depends on timing changes the order of additions, and so the result's last bits.
_REPRODUCIBLE = {"HOROVOD_DISABLE_GROUP_FUSION": "1"}
_RING = {
    "OMPI_MCA_coll_tuned_use_dynamic_rules": "1",
    "OMPI_MCA_coll_tuned_dynamic_rules_filename": str(Path(__file__).with_name("ring.rules")),
    "OMPI_MCA_coll_tuned_priority": "100",  # above hcoll, han and ucc, which ignore the rules
}


def tune(config: Config, any_program: bool = False) -> None:
    algorithm = config.allreduce.algorithm
    own = {} if any_program else _OWN_DEFAULTS | (_WAKEFUL if _can_idle() else {})
    if HEARTBEAT in os.environ and not any_program:
        own |= _GUARDED
    # Across many nodes NCCL's trees are quicker, but which it takes depends on the nodes it gets.
    if algorithm == "ring" and config.train.deterministic:
        own |= {"NCCL_ALGO": "Ring"}
    for name, value in (_DEFAULTS | own).items():
        os.environ.setdefault(name, value)
    os.environ.update(_REPRODUCIBLE | (_RING if algorithm == "ring" else {}))
    if os.environ.get(SHARE_GPUS):  # NCCL allows that only between what it takes for two hosts
        os.environ["NCCL_HOSTID"] = f"{socket.gethostname()}-{os.getpid()}"


def _can_idle() -> bool:
    try:
        return "+ringleader" in version("horovod")
    except PackageNotFoundError:
        return False


def expect_timeline() -> None:
    """Horovod can start a timeline later only if it was told so before it started."""
    os.environ.setdefault("HOROVOD_TIMELINE", "DYNAMIC")


def algorithm_in_use(asked: str, library: str) -> str:
    """Only these libraries are known to obey; any other makes its own choice."""
    if library == "NCCL":
        return os.environ.get("NCCL_ALGO", "").lower() or "auto"
    return asked if library.startswith("Open MPI") else "auto"
