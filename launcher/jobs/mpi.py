"""The mpirun or srun command that starts a job's ranks.

Only what must be known to mpirun itself is set here. Each rank tunes its own MPI library and
binds itself to its cores, so that ranks behave the same under any starter.
"""

import os
import re
import shutil
import subprocess
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from ringleader.configs.errors import UsageError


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

    def confined_to(self, interface: str) -> dict[str, str]:
        """Open MPI's settings that keep its TCP traffic on these interfaces."""
        # PRRTE drops loopback first wherever there is another interface, and would be left with
        # none. Within one host it sends nothing.
        starter = {} if self.has_prrte and interface == "lo" else {"oob_tcp_if_include": interface}
        return starter | {"btl_tcp_if_include": interface}


def find_mpirun() -> Mpirun:
    path = shutil.which("mpirun") or shutil.which("mpiexec")
    if path is None:
        raise UsageError(
            "there is no mpirun on PATH; load your site's MPI (`module load openmpi`) "
            "or install one (`apt install openmpi-bin libopenmpi-dev`)"
        )
    answer = subprocess.run([path, "--version"], capture_output=True, text=True, check=False)
    text = (answer.stdout or answer.stderr).strip()
    hydra = re.match(r"HYDRA build details:\s+Version:\s+(\S+)", text)
    version = f"Hydra {hydra[1]}" if hydra else text.partition("\n")[0]
    return Mpirun(path, "Open MPI" in text or "OpenRTE" in text, version)


def pmi_types() -> list[str]:
    """The ways in which this Slurm's srun can start MPI; none where there is no srun."""
    try:
        answer = subprocess.run(["srun", "--mpi=list"], capture_output=True, text=True, timeout=30)
    except (OSError, subprocess.TimeoutExpired):
        return []
    # Older releases print them as messages of srun, on standard error.
    return re.findall(r"^(?:srun:)?\s*(\w+)$", answer.stdout + answer.stderr, re.MULTILINE)


def suitable_pmi(types: Sequence[str], mpirun: Mpirun) -> str | None:
    """Open MPI speaks PMI-2 only if it was built to, and Hydra's libraries seldom speak PMIx."""
    wanted = "pmix" if mpirun.open_mpi else "pmi2"
    return wanted if wanted in types else None


def local_command(mpirun: Mpirun, ranks: int) -> list[str]:
    """Start ranks on this host, whatever its cores or its place in an allocation."""
    if not mpirun.open_mpi:
        return [mpirun.path, "-np", str(ranks), "-launcher", "fork", "-hosts", "localhost"]
    settings = mpirun.confined_to("lo") | _ignoring_slurm()
    # Probing for fabrics that one host has no use for takes a third of a second.
    if "OMPI_MCA_pml" not in os.environ:
        settings["pml"] = "ob1"
    return [*_open_mpi(mpirun, ranks, settings), "--oversubscribe"]


def hosts_command(
    mpirun: Mpirun,
    slots: Mapping[str, int],
    settings: Mapping[str, str] | None = None,
) -> list[str]:
    """Start a rank in each slot. In an allocation, mpirun reaches the hosts through Slurm."""
    ranks, hosts = sum(slots.values()), ",".join(f"{host}:{n}" for host, n in slots.items())
    if not mpirun.open_mpi:
        return [mpirun.path, "-np", str(ranks), "-hosts", hosts]
    start = _open_mpi(mpirun, ranks, settings or {})
    return [*start, "-H", hosts, "--map-by", "slot:OVERSUBSCRIBE"]


def ssh_command(
    mpirun: Mpirun, slots: Mapping[str, int], ssh: Sequence[str], forwarded: Iterable[str]
) -> list[str]:
    """Start a rank in each slot over ssh. Only the names of variables go on the command line."""
    if not mpirun.open_mpi:
        # Given a list, MPICH 5.0 loses the last variable of its environment. This puts one there.
        name = "HYDRA_LAUNCHER_EXTRA_ARGS"
        options = " ".join([*os.environ.get(name, "").split(), *ssh[1:]])
        start = ["env", "-u", name, f"{name}={options}", *hosts_command(mpirun, slots)]
        return [*start, "-launcher", "ssh", "-envlist", ",".join(forwarded)]
    settings = {
        "plm_rsh_args": " ".join(ssh[1:]),
        # Otherwise the hosts would have to log in to each other as well.
        "plm_rsh_no_tree_spawn": "1",
        **_ignoring_slurm(),
    }
    if any("." in host for host in slots):
        settings[f"{'prte' if mpirun.has_prrte else 'orte'}_keep_fqdn_hostnames"] = "1"
    if len(slots) > 128:
        settings["plm_rsh_num_concurrent"] = str(len(slots))
    exports = [word for name in forwarded for word in ("-x", name)]
    return [*hosts_command(mpirun, slots, settings), *exports]


def _ignoring_slurm() -> dict[str, str]:
    return {"ras": "^slurm", "plm": "^slurm"} if "SLURM_JOB_ID" in os.environ else {}


def _open_mpi(mpirun: Mpirun, ranks: int, settings: Mapping[str, str]) -> list[str]:
    command = [mpirun.path, "-np", str(ranks), "--bind-to", "none"]
    if os.geteuid() == 0:
        command.append("--allow-run-as-root")
    # mpirun puts its own folder first on each rank's PATH, where the system's python would hide
    # the user's. Any other folder has to be named, so that ssh sessions find MPI in it.
    if os.path.dirname(mpirun.path) in ("/bin", "/usr/bin"):
        command.append("--noprefix")
    return command + [word for pair in settings.items() for word in ("--mca", *pair)]
