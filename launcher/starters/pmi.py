"""The one rule for how ranks start under Slurm: through srun with which PMI, or through mpirun."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from ringleader.configs.errors import UsageError
from ringleader.launcher.outage import patiently
from ringleader.launcher.probe import probe
from ringleader.launcher.starters import mpi

_MARK = "ringleader-mpi:"
_VARIABLES = ("SLURM_MPI_TYPE", "I_MPI_PMI_LIBRARY", "CRAY_MPICH_DIR")
# For sh, since it may have to run behind a site's modules and in a container without Ringleader.
_SCRIPT = "\n".join(
    [
        *(f'echo "{_MARK}{name}=${name}"' for name in _VARIABLES),
        "path=$(command -v mpirun || command -v mpiexec)",
        f'echo "{_MARK}path=$path"',
        '[ -n "$path" ] || exit 0',
        'version=$("$path" --version 2>&1)',
        f'echo "{_MARK}version=$version"',
        "case $version in *'Open MPI'*|*OpenRTE*)",
        f'    echo "{_MARK}parts="',
        '    "${path%/*}/ompi_info" --parsable --param pmix all --level 1',
        "esac",
    ]
)
SLURMS_OWN = ("none", "pmi2", "pmix", "cray_shasta")


@dataclass(frozen=True)
class Offer:
    types: Sequence[str]  # of `srun --mpi=list`
    default: str | None = None  # the site's MpiDefault

    def has(self, name: str) -> bool:
        """srun lists pmix_v4 and the like apart, as versions of pmix."""
        return name in self.types or _family(name) in self.types


@dataclass(frozen=True)
class Library:
    """The MPI that the ranks will load, as far as it shows."""

    mpirun: mpi.Mpirun | None = None
    asked: str | None = None  # SLURM_MPI_TYPE, which a user or a site's module exports
    intel_pmi: str | None = None  # I_MPI_PMI_LIBRARY
    cray: bool = False
    built_for_pmi2: bool = False  # as Open MPI before version 5 can be

    @property
    def name(self) -> str:
        if self.cray or self.mpirun is None:
            return "Cray MPICH" if self.cray else "this MPI"
        version = self.mpirun.version
        return "Intel MPI" if self.mpirun.is_intel else re.sub(r"^\w+ \((.*)\)", r"\1", version)

    @property
    def speaks(self) -> list[str] | None:
        """The best first. None for an MPI that does not show itself."""
        if self.cray:
            return ["cray_shasta", "pmi2"]
        if self.mpirun is None:
            return None
        if self.mpirun.open_mpi:
            return ["pmix", *["pmi2"] * self.built_for_pmi2]
        if not self.mpirun.is_intel:
            return ["pmi2"]
        # Intel MPI loads the PMI library that it is told to, and Slurm's first PMI is no plugin.
        library = os.path.basename(self.intel_pmi or "")
        return [next((x for x in ("pmix", "pmi2") if x in library), "none")] if library else []

    def cannot_use(self, name: str) -> bool:
        """Only what is certain, since few MPIs show all that they were built with."""
        if self.cray or self.mpirun is None:
            return False
        if self.speaks == []:
            return True
        never = {"none"}
        if self.mpirun.open_mpi:
            never |= {"pmi2", *["cray_shasta"] * self.mpirun.has_prrte}
        return name in never.difference(self.speaks or ())


@dataclass(frozen=True)
class Choice:
    pmi: str | None  # srun's --mpi; None where mpirun starts the ranks
    why: str
    warning: str | None = None


def offer(patient: bool = False) -> Offer:
    """`patient`: wait out an outage of the controller, which alone knows the default."""
    if not (types := mpi.pmi_types()):
        return Offer(())
    ask = partial(probe, "scontrol", "show", "config", seconds=30)
    config = (patiently(ask) if patient else ask()).stdout
    default = re.search(r"^MpiDefault += (\w+)", config, re.MULTILINE)
    return Offer(types, default[1] if default else None)


def library(
    prefix: Sequence[str] = (), directory: Path | None = None, env: Mapping[str, str] | None = None
) -> Library:
    """`prefix` is a command that runs the one after it in the ranks' environment."""
    done = probe(*prefix, "sh", "-c", _SCRIPT, seconds=300, cwd=directory, env=env)
    parts = (part.partition("=") for part in done.stdout.split(_MARK)[1:])
    told = {name: value.strip() for name, _, value in parts}
    mpirun = mpi.described(told["path"], told.get("version", "")) if told.get("path") else None
    return Library(
        mpirun=mpirun,
        asked=told.get("SLURM_MPI_TYPE") or None,
        intel_pmi=told.get("I_MPI_PMI_LIBRARY") or None,
        cray=bool(told.get("CRAY_MPICH_DIR")) and not (mpirun and mpirun.open_mpi),
        built_for_pmi2="mca:pmix:s2:" in told.get("parts", ""),
    )


def choose(offered: Offer, used: Library, no_mpirun: str | None = None) -> Choice:
    """`no_mpirun` says why mpirun may not start the ranks.

    srun comes first, because under mpirun preemption and scancel may leave no time to save.
    """
    listed = f"srun offers {', '.join(offered.types) or 'no PMI'}"
    passed_over = None
    if asked := used.asked:
        if offered.has(asked) and not used.cannot_use(asked):
            return Choice(asked, f"{listed}; SLURM_MPI_TYPE asks for {asked}")
        why = f"{used.name} cannot use it" if offered.has(asked) else "srun does not offer it"
        passed_over = f"SLURM_MPI_TYPE={asked} is ignored, since {why}"
    speaks, default = used.speaks, offered.default or "none"
    # A plugin of the site's own is made for the site's MPI. So is an MPI without an mpirun.
    trusted = _family(default) not in SLURMS_OWN or speaks is None or _family(default) in speaks
    if default != "none" and trusted and offered.has(default):
        return Choice(default, f"{listed}; {default} is the site's default", passed_over)
    # Every Slurm offers cray_shasta, so that says nothing of the MPI.
    for name in ["pmix", "pmi2"] if speaks is None else speaks:
        if offered.has(name):
            why = "is the likeliest, with no mpirun to ask" if speaks is None else "suits this MPI"
            return Choice(name, f"{listed}; {name} {why}", passed_over)
    lack = f"{listed}, and {used.name} needs {' or '.join(speaks or ['pmix', 'pmi2'])}"
    if speaks == []:
        lack = "under srun, Intel MPI needs I_MPI_PMI_LIBRARY set to Slurm's libpmi2.so"
    if used.mpirun is None or used.cray:
        no_mpirun = "it has no mpirun on PATH"
    if no_mpirun:
        raise UsageError(
            f"the ranks cannot be started: {lack}, and {no_mpirun}. Load an MPI that suits this "
            "Slurm, or name the PMI in the profile's launcher.pmi or in SLURM_MPI_TYPE"
        )
    why = f"{lack}, so mpirun starts the ranks"
    risk = f"{why}; preemption and scancel may then leave them no time to save"
    return Choice(None, why, "; ".join(filter(None, (passed_over, risk))))


def _family(name: str) -> str:
    return re.sub(r"_v\d+$", "", name)
