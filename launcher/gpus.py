"""How many GPUs a host offers, without loading TensorFlow."""

import os
from itertools import takewhile

from ringleader.cluster.protocol import SHARE_GPUS
from ringleader.configs.errors import UsageError
from ringleader.launcher.probe import HUNG, MISSING, probe

LIST_GPUS = ("nvidia-smi", "-L")
# How a job's options reach its srun, and would give each rank a GPU that no other can see.
GPU_BINDING = (
    "SLURM_GPUS_PER_TASK",
    "SLURM_TRES_PER_TASK",
    "SLURM_TRES_BIND",
    "SLURM_GPU_BIND",
    "SLURM_NTASKS_PER_GPU",
    "SLURM_NTASKS_PER_TRES",
)


def gpu_listing() -> str | None:
    """What nvidia-smi has to say, complaints included, or None where there is none."""
    done = probe(*LIST_GPUS, seconds=30)
    if done.returncode == HUNG:
        return "nvidia-smi did not answer"
    return None if done.returncode == MISSING else done.stdout + done.stderr


def count_gpus() -> int:
    return count_visible(gpu_listing() or "")


def count_present(listing: str) -> int:
    return sum(line.startswith("GPU ") for line in listing.splitlines())


def count_visible(listing: str) -> int:
    return len(visible_names(listing))


def visible_names(listing: str) -> list[str]:
    """The GPUs of nvidia-smi's listing that a rank with our environment would see, for CUDA."""
    present = count_present(listing)
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is None or not present:
        return list(map(str, range(present)))

    def is_valid(name: str) -> bool:
        return int(name) < present if name.isdecimal() else name.startswith(("GPU-", "MIG-"))

    # CUDA ignores an invalid entry, such as -1, and everything after it.
    return list(takewhile(is_valid, (name.strip() for name in visible.split(","))))


def refuse_shared_gpus(ranks: int, gpus: int, host: str, remedy: str) -> None:
    if 0 < gpus < ranks and not os.environ.get(SHARE_GPUS):
        raise UsageError(f"{ranks} ranks need a GPU each, and {host} offers {gpus}; {remedy}")


def sharing_gpus(total: int) -> list[str]:
    """Before srun, these let a node's ranks all see its GPUs, which NCCL needs to reach them.

    A step would repeat the job's count for each task, or its total on fewer nodes. And
    --gpu-bind=none is no help: with --gpus-per-task, Slurm 22.05 then gives ranks no GPU.
    """
    return ["env", *(word for name in GPU_BINDING for word in ("-u", name)), f"SLURM_GPUS={total}"]
