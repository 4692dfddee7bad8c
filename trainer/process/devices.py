"""A rank's GPU: refusing to run slowly without it, and copying batches to it ahead of time."""

import os
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor

import tensorflow as tf

from ringleader.cluster.protocol import SHARE_GPUS
from ringleader.configs.errors import UsageError
from ringleader.trainer.data.sources.source import Nest

_ON_PURPOSE = "to train on the CPU, set CUDA_VISIBLE_DEVICES= (or resources.gpus_per_node=0)"
_DRIVER = "/dev/nvidiactl"


def check_devices(
    on_gpu: list[bool],
    reduces_on_gpu: bool,
    warn: Callable[[str], None],
    environment: Mapping[str, str] = os.environ,
) -> None:
    """`on_gpu` is by rank; `reduces_on_gpu` says that Horovod was built for GPUs."""
    visible = environment.get("CUDA_VISIBLE_DEVICES")
    remedy = "install the `cuda` extra or load CUDA's modules, and see `ringleader doctor`"
    if any(on_gpu) and not all(on_gpu):
        raise UsageError(f"rank {on_gpu.index(False)} finds no GPU, and other ranks do; {remedy}")
    if on_gpu[0]:
        if len(on_gpu) > 1 and not reduces_on_gpu:
            raise UsageError(
                "this Horovod was built for CPUs, and would send every gradient through host "
                f"memory; `ringleader setup --gpu` builds one with NCCL; {_ON_PURPOSE}"
            )
    elif visible is None:
        if os.path.exists(_DRIVER):
            warn(f"this host has a GPU that TensorFlow cannot use; {remedy}")
    elif visible[:1].isdecimal() or visible.startswith(("GPU-", "MIG-")):
        raise UsageError(
            f"the job was given GPU {visible}, but TensorFlow finds none; {remedy}; {_ON_PURPOSE}"
        )


def refuse_shared_gpus(gpus: list[str | None], hosts: list[str]) -> None:
    """`gpus` names each rank's, if it has one."""
    firsts: dict[str, int] = {}
    for rank, gpu in enumerate(gpus):
        if gpu and firsts.setdefault(gpu, rank) != rank and not os.environ.get(SHARE_GPUS):
            raise UsageError(
                f"ranks {firsts[gpu]} and {rank} on {hosts[rank]} would share one GPU; start no "
                "more ranks on a host than CUDA shows it GPUs, and with MIG give each rank its own "
                f"instance in CUDA_VISIBLE_DEVICES; {_ON_PURPOSE}"
            )


def uses_tf32() -> bool:
    """Whether float32 products and convolutions round their operands to 10 bits."""
    details = map(tf.config.experimental.get_device_details, tf.config.get_visible_devices("GPU"))
    can = any((each.get("compute_capability") or (0,))[0] >= 8 for each in details)
    allowed = os.environ.get("NVIDIA_TF32_OVERRIDE") != "0"
    return can and allowed and bool(tf.config.experimental.tensor_float_32_execution_enabled())


def copied_ahead(batches: Iterator[Nest]) -> Iterator[Nest]:
    """Each batch is copied to the GPU, if there is one, while the one before it is worked on."""
    return in_background(batches, "GPU:0") if tf.config.list_logical_devices("GPU") else batches


def in_background(batches: Iterator[Nest], device: str) -> Iterator[Nest]:
    def copy(tensor: tf.Tensor) -> tf.Tensor:
        with tf.device(device):
            return tensor if tensor.dtype == tf.string else tf.identity(tensor)

    def fetch() -> Nest:
        batch = next(batches, None)
        return None if batch is None else tf.nest.map_structure(copy, batch)

    thread = ThreadPoolExecutor(1, thread_name_prefix="to-device")
    coming = thread.submit(fetch)
    try:
        while (batch := coming.result()) is not None:
            coming = thread.submit(fetch)
            yield batch
    finally:
        thread.shutdown(wait=False)
