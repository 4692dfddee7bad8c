"""Starting TensorFlow and Horovod on this rank's cores and device."""

import ctypes
import os
import platform
import socket
from dataclasses import dataclass, replace
from importlib.metadata import PackageNotFoundError, version
from typing import TYPE_CHECKING

from ringleader.cluster.gpus import read_gpus
from ringleader.cluster.placement import RankResources, place
from ringleader.configs.schema import Train
from ringleader.trainer.distributed.world import World
from ringleader.trainer.process.importing import load_tensorflow
from ringleader.trainer.process.start_variables import user_tunes_malloc

if TYPE_CHECKING:
    from ringleader.trainer.distributed.collectives import Collectives


@dataclass(frozen=True)
class Runtime:
    world: World
    collectives: "Collectives"
    hosts: list[str]  # by rank
    threads: int
    on_gpu: bool
    versions: dict[str, str]


def keep_freed_memory() -> None:
    """glibc would return a step's tensors to the kernel, and the next step would fault them in."""
    trim_threshold, top_pad, mmap_threshold = -1, -2, -3
    if not user_tunes_malloc() and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        for option, size in (
            (trim_threshold, 1 << 30),
            (top_pad, 64 << 20),
            (mmap_threshold, 32 << 20),
        ):
            mallopt(option, size)


def start_runtime(world: World, train: Train, threads: int | None = None) -> Runtime:
    """`threads` repeats an earlier attempt's count, on which the last bits of a result depend."""
    offers = world.all_gather(replace(RankResources.read(), gpus=read_gpus()))
    placement = place(world.rank, offers)
    placement.bind()
    threads = threads or min(world.all_gather(placement.threads))
    for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
        os.environ[name] = str(threads)

    keep_freed_memory()
    world.heartbeat.beat("loading TensorFlow", patient=True, library="TensorFlow")
    load_tensorflow()
    world.heartbeat.beat("taking its device", patient=True)
    import tensorflow as tf

    from ringleader.trainer.distributed.collectives import Collectives
    from ringleader.trainer.process.devices import refuse_shared_gpus

    gpus = tf.config.list_physical_devices("GPU")
    offer, number, identity = offers[world.rank], placement.device % (len(gpus) or 1), None
    if gpus:
        tf.config.set_visible_devices(gpus[number], "GPU")
        tf.config.experimental.set_memory_growth(gpus[number], True)
        # Another vendor's GPU is known only by its place.
        identity = f"{offer.host} {offer.devices} {number}"
        if len(offer.gpus) == len(gpus):
            identity = offer.gpus[number].uuid
            world.heartbeat.gpu.taken = identity.encode()
    refuse_shared_gpus(world.all_gather(identity), [offer.host for offer in offers])
    tf.config.threading.set_intra_op_parallelism_threads(threads)
    # A lone thread would finish the backward pass before it handed any gradient to Horovod.
    across_hosts = len({offer.host for offer in offers}) > 1
    tf.config.threading.set_inter_op_parallelism_threads(2 if across_hosts else min(threads, 2))
    if train.deterministic:
        tf.config.experimental.enable_op_determinism()
    world.heartbeat.beat("starting Horovod", patient=True, library="Horovod")
    collectives = Collectives(world)
    world.heartbeat.beat("starting", patient=True)
    return _finish(collectives, [offer.host for offer in offers], threads)


def plain_runtime(world: World) -> Runtime:
    """TensorFlow with its own choice of devices and threads, and without Horovod."""
    load_tensorflow()
    from ringleader.trainer.distributed.collectives import NoCollectives

    return _finish(NoCollectives(world), [socket.gethostname()], len(os.sched_getaffinity(0)))


def _finish(collectives: "Collectives", hosts: list[str], threads: int) -> Runtime:
    import keras
    import tensorflow as tf

    from ringleader.trainer.compat.onednn import avoid_reference_kernel

    on_gpu = bool(tf.config.list_physical_devices("GPU"))
    if not on_gpu:
        avoid_reference_kernel()
    world = collectives.world
    versions = {
        "python": platform.python_version(),
        "ringleader": _own_version(),
        "tensorflow": tf.__version__,
        "keras": keras.__version__,
        "horovod": collectives.version,
        "numpy": version("numpy"),
        "mpi": world.library,
    }
    return Runtime(world, collectives, hosts, threads, on_gpu, versions)


def _own_version() -> str:
    try:
        return version("ringleader")
    except PackageNotFoundError:
        return "not installed"
