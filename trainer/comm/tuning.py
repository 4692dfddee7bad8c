"""Settings that MPI, NCCL and Horovod read from the environment when they start."""

import os
from pathlib import Path

# A user's own value wins over each of these.
_DEFAULTS = {
    # Horovod's thread waits inside MPI, and would take half of the compute core.
    "OMPI_MCA_mpi_yield_when_idle": "1",
    # The guard's watchdog reports stalls, and knows a long compile from a hang.
    "HOROVOD_STALL_CHECK_DISABLE": "1",
}
# Fusion that depends on timing changes the order of additions, and so the result's last bits.
_REPRODUCIBLE = {"HOROVOD_DISABLE_GROUP_FUSION": "1"}
_RING = {
    "OMPI_MCA_coll_tuned_use_dynamic_rules": "1",
    "OMPI_MCA_coll_tuned_dynamic_rules_filename": str(Path(__file__).with_name("ring.rules")),
    "OMPI_MCA_coll_tuned_priority": "100",  # above hcoll, han and ucc, which ignore the rules
    "NCCL_ALGO": "Ring",
}


def tune(algorithm: str) -> None:
    for name, value in _DEFAULTS.items():
        os.environ.setdefault(name, value)
    os.environ.update(_REPRODUCIBLE | (_RING if algorithm == "ring" else {}))


def expect_timeline() -> None:
    """Horovod can start a timeline later only if it was told so before it started."""
    os.environ.setdefault("HOROVOD_TIMELINE", "DYNAMIC")


def algorithm_in_use(asked: str, library: str) -> str:
    """Only these libraries are known to obey; any other makes its own choice."""
    return asked if library.startswith(("Open MPI", "NCCL")) else "auto"
