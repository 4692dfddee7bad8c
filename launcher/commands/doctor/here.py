"""What can be learnt on this host without starting a rank."""

import platform
import subprocess
import sys
from collections.abc import Iterator
from importlib.metadata import PackageNotFoundError, version

from ringleader.cluster.versions import OLDEST, cannot_save, too_old
from ringleader.configs.errors import UsageError
from ringleader.launcher import gpus
from ringleader.launcher.commands.doctor.findings import Finding, Subject
from ringleader.launcher.setup import installed
from ringleader.launcher.starters import mpi, pmi

REINSTALL = "reinstall Ringleader with pip, best in a new virtual environment"
SET_UP_AGAIN = "run `ringleader setup --force`, with the MPI that you train with on PATH"
_SUITABLE_MPI = "load an MPI that was built for this Slurm, or set launcher.pmi in the site profile"
_BESIDE = "make a new environment, and install Ringleader in it with scripts/install_beside.py"


def software() -> list[Finding]:
    python = Finding("Python", "ok", f"{platform.python_version()} at {sys.executable}")
    return [python, _tensorflow(), _horovod(), _mpi(), *_replacements()]


def tensorflow_loads() -> list[Finding]:
    """For when no rank could show it."""
    if not installed.package_folder("tensorflow"):
        return []
    command = [sys.executable, "-c", "import tensorflow"]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if not done.returncode:
        return []
    reason = done.stderr.strip().rpartition("\n")[2] or f"exit code {done.returncode}"
    return [Finding("TensorFlow", "problem", f"TensorFlow does not load: {reason}", REINSTALL)]


def start_of_ranks() -> Finding:
    """How Slurm would start the MPI of this shell."""
    offer = pmi.offer()
    if not offer.types:
        return Finding("PMI", "skipped", "no srun answers here, and mpirun needs none")
    try:
        return of_choice(pmi.choose(offer, pmi.library()))
    except UsageError as error:
        return Finding("PMI", "warning", str(error), _SUITABLE_MPI)


def of_choice(choice: pmi.Choice) -> Finding:
    if choice.warning:
        return Finding("PMI", "warning", choice.warning, _SUITABLE_MPI)
    return Finding("PMI", "ok", choice.why)


def driver() -> Finding:
    listing = gpus.gpu_listing()
    if listing is None:
        return Finding("GPUs", "ok", "none on this host (there is no nvidia-smi)")
    if "GPU 0" in listing or "No devices" in listing:
        return Finding("GPUs", "ok", f"{gpus.count_visible(listing)} visible on this host")
    said = listing.strip().partition("\n")[0]
    remedy = "if this host has GPUs, reboot it after a driver update, or reinstall the driver"
    return Finding("GPUs", "warning", f"nvidia-smi fails: {said}", remedy)


def _tensorflow() -> Finding:
    if (folder := installed.package_folder("tensorflow")) is None:
        return Finding("TensorFlow", "problem", "it is not installed", REINSTALL)
    own = next(iter(installed.providers(folder).values()), _version("tensorflow"))
    versions = {"tensorflow": own, "keras": _version("keras")}
    text = f"{own}, Keras {versions['keras']}"
    if too_old({name: x for name, x in versions.items() if x[0].isdecimal()}):
        needed = " and ".join(f"{name} {oldest}" for name, oldest in OLDEST.items())
        remedy = f"upgrade to {needed} or later, or start a Horovod script with `run -- COMMAND`"
        return Finding(
            "TensorFlow", "problem", f"{text}: too old for tasks and `distribute`", remedy
        )
    if cannot_save():
        text += ": with NumPy 1, it saves no model, except in a task or after trainer.init()"
        return Finding("TensorFlow", "warning", text, 'run `pip install "keras<3.16"`')
    return Finding("TensorFlow", "ok", text)


def _replacements() -> Iterator[Finding]:
    """A site's TensorFlow and Horovod are built for its hardware, and for each other."""
    subjects: tuple[Subject, ...] = ("TensorFlow", "Horovod")
    for subject in subjects:
        if not (copies := installed.copies(subject.lower())):
            continue
        used, *hidden = copies
        if hidden:
            text = f"{used} hides {hidden[0]}"
            remedy = f"if that is the site's, which you meant to use, {_BESIDE}"
            yield Finding(subject, "warning", text, remedy)
        if len(both := installed.providers(used)) > 1:
            names = " and ".join(f"{name} {number}" for name, number in both.items())
            text = f"{names} have overwritten each other's files in {used}"
            yield Finding(subject, "warning", text, _BESIDE)


def _horovod() -> Finding:
    if installed.horovod() is None:
        return Finding("Horovod", "problem", "it is not installed", "run `ringleader setup`")
    if installed.has_silent_keras_fault():
        text = (
            "this build's DistributedOptimizer averages nothing under Keras 3, so a script that "
            "uses it trains a separate model on each rank; Ringleader's own trainer is not affected"
        )
        return Finding("Horovod", "warning", text, SET_UP_AGAIN)
    return Finding("Horovod", "ok", f"{_version('horovod').partition('+')[0]} is installed")


def _mpi() -> Finding:
    try:
        mpirun = mpi.find_mpirun()
    except UsageError:
        return Finding("MPI", "problem", "there is no mpirun on PATH", mpi.GET_MPI)
    if installed.package_folder("mpi4py") is None:
        return Finding("MPI", "problem", "mpi4py is not installed", "run `pip install mpi4py`")
    return Finding("MPI", "ok", f"{mpirun.version} at {mpirun.path}")


def _version(package: str) -> str:
    try:
        return version(package)
    except PackageNotFoundError:
        return "an unknown version"
