"""Findings from what the ranks saw, or from how they failed. Pure functions of records."""

import re
from collections import defaultdict
from collections.abc import Iterable

from ringleader.cluster.answers import Examination, RankView
from ringleader.cluster.run.records import Failure
from ringleader.configs.units import counted
from ringleader.launcher.commands.doctor.findings import Finding, Subject
from ringleader.launcher.commands.doctor.here import REINSTALL, SET_UP_AGAIN
from ringleader.launcher.messages import abridged

_SLOW_BYTES_PER_SECOND = 150e6  # a little more than gigabit Ethernet carries
_INTERFACE = (
    "name the network that joins the hosts, as in OMPI_MCA_btl_tcp_if_include=eth0 "
    "OMPI_MCA_oob_tcp_if_include=eth0 NCCL_SOCKET_IFNAME=eth0, and let no firewall block it"
)
_ONE_MPI = "load the MPI that mpi4py and Horovod were built with, or `ringleader setup --force`"
_OTHER_PMI = (
    "in the site profile, set launcher.pmi to one of `srun --mpi=list` (pmix for Open MPI, pmi2 "
    "for MPICH), or launcher.kind to mpirun"
)
# What Python, mpi4py, NCCL and CUDA print. The first that matches decides.
_SIGNS: tuple[tuple[str, Subject, str], ...] = (
    ("No module named 'ringleader", "Python", "install Ringleader in the ranks' own Python"),
    ("No module named 'mpi4py|cannot load MPI", "MPI", f"install mpi4py, and {_ONE_MPI}"),
    ("Duplicate GPU", "NCCL", "start no more ranks on a host than it has GPUs"),
    (r"nccl\w*Error|nccl\w+ failed", "NCCL", f"NCCL_DEBUG=INFO shows why; often, {_INTERFACE}"),
    ("CUDA_ERROR|out of memory", "GPUs", "look in `nvidia-smi` for other work on the GPUs"),
)


def of_failure(failure: Failure, by_srun: bool) -> Finding:
    where = f" on {failure.host}" if failure.host else ""
    who = "" if failure.rank is None else f"rank {failure.rank}{where}: "
    said = [line for line in failure.details.splitlines() if line.strip("- ")][-8:]
    text = "\n".join([who + failure.cause.partition("\n")[0], *(f"| {line}" for line in said)])
    if failure.library == "TensorFlow":
        return Finding("TensorFlow", "problem", text, REINSTALL)
    if failure.library == "Horovod":
        return Finding("Horovod", "problem", text, SET_UP_AGAIN)
    if failure.kind == "drift":
        return Finding("all-reduce", "problem", text, f"do not train on this; {SET_UP_AGAIN}")
    for sign, subject, remedy in _SIGNS:
        if re.search(sign, f"{failure.cause}\n{failure.details}"):
            return Finding(subject, "problem", text, remedy)
    if failure.kind != "launch":
        return Finding("all-reduce", "problem", text, _INTERFACE)
    if failure.rank is None:
        return Finding("MPI", "problem", text, f"fix the error above; often, {_INTERFACE}")
    if by_srun:
        return Finding("PMI", "problem", text, _OTHER_PMI)
    return Finding("MPI", "problem", text, _ONE_MPI)


def of_examination(found: Examination) -> list[Finding]:
    ranks, first = found.ranks, found.ranks[0]
    hosts = counted(len({rank.host for rank in ranks}), "host")
    size = f"{counted(len(ranks), 'rank')} on {hosts}, with {counted(first.threads, 'thread')} each"
    versions, build = first.versions, "MPI and NCCL" if first.has_nccl else "MPI"
    return [
        Finding("Python", "ok", f"{versions['python']} at {first.python}"),
        Finding("TensorFlow", "ok", f"{versions['tensorflow']}, Keras {versions['keras']}"),
        Finding("Horovod", "ok", f"{versions['horovod']}, built with {build}"),
        Finding("MPI", "ok", f"{versions['mpi']}: {size}"),
        *_differences(ranks),
        _gpus(ranks),
        _kernels(ranks),
        _nccl(ranks),
        *_speed(found),
    ]


def _differences(ranks: list[RankView]) -> Iterable[Finding]:
    subjects: tuple[Subject, ...] = ("Python", "TensorFlow", "Horovod", "MPI")
    for subject in subjects:
        by_version = defaultdict(list)
        for rank in ranks:
            by_version[rank.versions[subject.lower()]].append(rank)
        if len(by_version) > 1:
            text = "; ".join(f"{name} on {_hosts(some)}" for name, some in by_version.items())
            remedy = "use one environment on all hosts, best on a shared file system"
            yield Finding(subject, "problem", f"the hosts differ: {text}", remedy)


def _gpus(ranks: list[RankView]) -> Finding:
    without = [rank for rank in ranks if rank.gpu is None]
    kinds = sorted({rank.gpu for rank in ranks if rank.gpu})
    if kinds and without:
        text = f"ranks on {_hosts(without)} have no GPU, while others do"
        return Finding("GPUs", "problem", text, "leave those hosts out, or repair their driver")
    if kinds[1:]:
        text = f"the GPU types differ ({', '.join(kinds)}), and every step waits for the slowest"
        return Finding("GPUs", "warning", text, "train on hosts of one kind")
    if kinds:
        return Finding("GPUs", "ok", f"each rank has one {kinds[0]}")
    if all(rank.visible_devices in ("", "-1") for rank in ranks):
        return Finding("GPUs", "ok", "hidden by CUDA_VISIBLE_DEVICES; the ranks use the CPU")
    if unused := [rank for rank in ranks if rank.has_driver or rank.visible_devices]:
        remedy = (
            "install TensorFlow's CUDA libraries (`pip install 'tensorflow[and-cuda]'`) or load "
            "the site's CUDA and cuDNN modules; in a job, ask for GPUs (resources.gpus_per_node)"
        )
        text = f"TensorFlow finds no GPU on {_hosts(unused)}, where there should be some"
        return Finding("GPUs", "warning", text, remedy)
    return Finding("GPUs", "ok", "none; the ranks use the CPU")


def _kernels(ranks: list[RankView]) -> Finding:
    faulty = [rank for rank in ranks if rank.faults]
    shown = (faulty or ranks)[0]
    loaded = [f"loaded {path}" for path in shown.libraries]
    if not faulty:
        return Finding(
            "kernels", "ok", "\n".join(["a convolution and an XLA compile ran", *loaded])
        )
    remedy = (
        "a module's CUDA or cuDNN on LD_LIBRARY_PATH overrides the `cuda` extra's, and may be "
        "older than TensorFlow needs: unload it, and install the extra, which also has XLA's ptxas"
        if shown.gpu
        else REINSTALL
    )
    text = "\n".join([*(f"on {_hosts(faulty)}, {fault}" for fault in shown.faults), *loaded])
    return Finding("kernels", "problem", text, remedy)


def _nccl(ranks: list[RankView]) -> Finding:
    if not any(rank.gpu for rank in ranks):
        return Finding("NCCL", "skipped", "not needed without GPUs")
    if all(rank.has_nccl for rank in ranks):
        return Finding("NCCL", "ok", "Horovod was built with NCCL")
    text = "Horovod was built without NCCL, so gradients travel through host memory"
    return Finding("NCCL", "warning", text, "run `ringleader setup --gpu --force`")


def _speed(found: Examination) -> list[Finding]:
    if len(found.seconds) < 2:
        return []
    ranks, small, large = len(found.ranks), min(found.seconds), max(found.seconds)
    text = (
        f"correct; {small} bytes take {found.seconds[small] * 1e3:.2f} ms and {large >> 20} MiB "
        f"take {found.seconds[large] * 1e3:.1f} ms"
    )
    if ranks == 1:
        return [Finding("all-reduce", "ok", f"{text} with one rank, which sends nothing")]
    # In a ring, each rank sends 2 (n - 1) / n times the tensor.
    rate = 2 * (ranks - 1) / ranks * large / found.seconds[large]
    text += f": {rate / 1e6:,.0f} MB/s per link ({found.library}, {found.algorithm})"
    if rate < _SLOW_BYTES_PER_SECOND and len({rank.host for rank in found.ranks}) > 1:
        remedy = f"if there is a faster network, {_INTERFACE}; else try allreduce.compression"
        return [Finding("all-reduce", "warning", f"{text}, which is slow", remedy)]
    return [Finding("all-reduce", "ok", text)]


def _hosts(ranks: list[RankView]) -> str:
    return ", ".join(abridged(list(dict.fromkeys(rank.host for rank in ranks)), 4))
