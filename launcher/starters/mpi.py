"""Which mpirun this host has, and how its srun can start that MPI."""

import re
import shutil
import subprocess
from dataclasses import dataclass

from ringleader.configs.errors import UsageError
from ringleader.launcher.probe import probe

GET_MPI = (
    "load your site's MPI (`module load openmpi`) or install one "
    "(`apt install openmpi-bin libopenmpi-dev`)"
)


@dataclass(frozen=True)
class Mpirun:
    path: str
    open_mpi: bool  # otherwise Hydra, as in MPICH and Intel MPI
    version: str

    @property
    def has_prrte(self) -> bool:
        """From version 5, Open MPI starts its ranks with PRRTE in place of ORTE."""
        major = re.search(r"(\d+)\.\d+", self.version)
        return self.open_mpi and major is not None and int(major[1]) >= 5

    @property
    def is_intel(self) -> bool:
        return self.version.startswith("Intel")

    def confined_to(self, interface: str) -> dict[str, str]:
        """Open MPI's settings that keep its TCP traffic on these interfaces."""
        # PRRTE drops loopback first wherever there is another interface, and would be left with
        # none. Within one host it sends nothing.
        starter = {} if self.has_prrte and interface == "lo" else {"oob_tcp_if_include": interface}
        return starter | {"btl_tcp_if_include": interface}


def find_mpirun() -> Mpirun:
    path = shutil.which("mpirun") or shutil.which("mpiexec")
    if path is None:
        raise UsageError(f"there is no mpirun on PATH; {GET_MPI}")
    answer = subprocess.run([path, "--version"], capture_output=True, text=True, check=False)
    return described(path, (answer.stdout or answer.stderr).strip())


def described(path: str, text: str) -> Mpirun:
    """`text` is what it says to --version."""
    hydra = re.match(r"HYDRA build details:\s+Version:\s+(\S+)", text)
    version = f"Hydra {hydra[1]}" if hydra else text.partition("\n")[0]
    return Mpirun(path, "Open MPI" in text or "OpenRTE" in text, version)


def pmi_types() -> list[str]:
    """The ways in which this Slurm's srun can start MPI; none where there is no srun."""
    answer = probe("srun", "--mpi=list", seconds=30)
    # Older releases print them as messages of srun, on standard error.
    return re.findall(r"^(?:srun:)?\s*(\w+)$", answer.stdout + answer.stderr, re.MULTILINE)
