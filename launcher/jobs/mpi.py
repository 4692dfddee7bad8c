"""The mpirun command that starts a job's ranks.

Only what must be known to mpirun itself is set here. Each rank tunes its own MPI library and
binds itself to its cores, so that ranks behave the same under any starter.
"""

import os
import shutil
import subprocess
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from ringleader.configs.errors import UsageError


@dataclass(frozen=True)
class Mpirun:
    path: str
    open_mpi: bool  # otherwise Hydra, as in MPICH and Intel MPI
    version: str


def find_mpirun() -> Mpirun:
    path = shutil.which("mpirun") or shutil.which("mpiexec")
    if path is None:
        raise UsageError(
            "there is no mpirun on PATH; load your site's MPI (`module load openmpi`) "
            "or install one (`apt install openmpi-bin libopenmpi-dev`)"
        )
    answer = subprocess.run([path, "--version"], capture_output=True, text=True, check=False)
    text = (answer.stdout or answer.stderr).strip()
    return Mpirun(path, "Open MPI" in text or "OpenRTE" in text, text.partition("\n")[0])


def local_command(mpirun: Mpirun, ranks: int) -> list[str]:
    """Start ranks on this host, whatever its cores or its place in an allocation."""
    if not mpirun.open_mpi:
        return [mpirun.path, "-np", str(ranks), "-launcher", "fork", "-hosts", "localhost"]
    loopback = ["--mca", "oob_tcp_if_include", "lo", "--mca", "btl_tcp_if_include", "lo"]
    # Probing for fabrics that one host has no use for takes a third of a second.
    memory = [] if "OMPI_MCA_pml" in os.environ else ["--mca", "pml", "ob1"]
    return [*_open_mpi(mpirun, ranks), "--oversubscribe", *loopback, *memory]


def hosts_command(
    mpirun: Mpirun, ranks: int, slots: Mapping[str, int], forwarded: Iterable[str]
) -> list[str]:
    """Start ranks on the named hosts, filling each in turn, with these variables passed on."""
    hosts = ",".join(f"{host}:{count}" for host, count in slots.items())
    if not mpirun.open_mpi:  # Hydra forwards the whole environment
        return [mpirun.path, "-np", str(ranks), "-hosts", hosts]
    exports = [word for name in forwarded for word in ("-x", name)]
    return [*_open_mpi(mpirun, ranks), "-H", hosts, "--map-by", "slot:OVERSUBSCRIBE", *exports]


def _open_mpi(mpirun: Mpirun, ranks: int) -> list[str]:
    as_root = ["--allow-run-as-root"] if os.geteuid() == 0 else []
    return [mpirun.path, "-np", str(ranks), *as_root, "--bind-to", "none"]
