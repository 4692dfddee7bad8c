"""Keeping what XLA compiled for the run's next attempt.

TensorFlow's persistent cache fails the step when it cannot read or write a file, and its keys leave
out the processor, the versions and the flags. So it is given a folder in this process's memory,
which is filled from the run folder and copied back to it.
"""

import ctypes
import os
import re
import threading
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

import xxhash

from ringleader.cluster.run.folder import RunFolder
from ringleader.trainer.distributed.world import World
from ringleader.trainer.process.xla_store import XlaStore

_MEMORY = "ram://ringleader-xla"
_FLAG = f"--tf_xla_persistent_cache_directory={_MEMORY}"
# The first that was tried. One that cannot export some kernel would fail the compile.
_OLDEST_TENSORFLOW = (2, 22)
_LOOK_SECONDS, _LAST_WRITE_SECONDS = 1.0, 5.0
_STEERING = re.compile(r"(XLA|TF|ONEDNN|DNNL|CUDNN|CUBLAS|CUBLASLT)_(?!CONFIG$|CPP_)|NVIDIA_TF32")
_PROCESSOR = re.compile(r"^(?:model name|flags|Features|CPU part|cpu)\s*:.*", re.MULTILINE)


def turn_on_xla_cache() -> None:
    """Before TensorFlow starts. A user's own cache, or file of flags, is left alone."""
    flags = os.environ.get("TF_XLA_FLAGS", "").strip()
    is_users = "tf_xla_persistent_cache" in flags or not f"{flags}-".startswith("-")
    if not is_users and _tensorflow_version() >= _OLDEST_TENSORFLOW:
        os.environ["TF_XLA_FLAGS"] = f"{flags} {_FLAG}".strip()


class XlaCache:
    """Nothing is lost without it, so no fault of the disk is an error here."""

    def __init__(self, folder: RunFolder, world: World) -> None:
        self._store, self._world = XlaStore(folder.xla), world
        self._closing, self._complete = threading.Event(), False
        self._copier: threading.Thread | None = None

    def open(self) -> None:
        """A collective, once the task's own code has set TensorFlow up and before it compiles."""
        import tensorflow as tf

        world = self._world
        if world.rank == 0:
            with suppress(OSError):
                self._store.prepare()
        platform = _platform() if _FLAG in os.environ.get("TF_XLA_FLAGS", "") else None
        platforms = world.all_gather(platform)
        if platform is None:
            return
        tf.io.gfile.makedirs(_MEMORY)
        with suppress(OSError):
            for name, entry in self._store.read(platform):
                with tf.io.gfile.GFile(f"{_MEMORY}/{name}", "wb") as file:
                    file.write(entry)
        # Shares of a batch have at most two sizes, and the larger ones come first.
        alike = [rank for rank, other in enumerate(platforms) if other == platform]
        if world.rank in (alike[0], alike[-1]):
            self._copier = threading.Thread(
                target=self._copy, args=(platform, _in_memory()), name="xla-cache", daemon=True
            )
            self._copier.start()

    def close(self, complete: bool) -> None:
        """A `complete` run has no more use for it."""
        self._complete = complete
        self._closing.set()
        if self._copier:
            self._copier.join(_LAST_WRITE_SECONDS)

    def _copy(self, platform: str, known: set[str]) -> None:
        import tensorflow as tf

        to_confirm, closing = self._world.rank == 0, False
        while not closing:
            closing = self._closing.wait(_LOOK_SECONDS)
            with suppress(OSError):
                if self._complete:
                    self._store.clear()
                    break
                if to_confirm and self._world.heartbeat.warm:
                    to_confirm = False
                    self._store.confirm()
                for name in _in_memory() - known:
                    known.add(name)
                    with tf.io.gfile.GFile(f"{_MEMORY}/{name}", "rb") as file:
                        self._store.write(platform, name, file.read())


def _in_memory() -> set[str]:
    """TensorFlow gives an entry this ending once it is whole."""
    import tensorflow as tf

    return {name for name in tf.io.gfile.listdir(_MEMORY) if name.endswith(".pb")}


def _platform() -> str:
    """A digest of all, other than the function itself, that decides what XLA makes of it."""
    import tensorflow as tf

    from ringleader.trainer.compat.tf_internals import is_deterministic
    from ringleader.trainer.process.devices import uses_tf32
    from ringleader.trainer.process.kernels import cuda_libraries

    facts = [
        (tf.version.VERSION, tf.version.GIT_VERSION, tf.sysconfig.get_build_info()),
        sorted(set(_PROCESSOR.findall(Path("/proc/cpuinfo").read_text()))),
        tf.config.threading.get_intra_op_parallelism_threads() or len(os.sched_getaffinity(0)),
        sorted(item for item in os.environ.items() if _STEERING.match(item[0])),
        is_deterministic(),
    ]
    for gpu in tf.config.get_visible_devices("GPU")[:1]:
        details = tf.config.experimental.get_device_details(gpu)
        facts += [sorted(details.items()), uses_tf32(), cuda_libraries(), _driver_version()]
    return xxhash.xxh3_64_hexdigest(repr(facts).encode(errors="backslashreplace"))


def _driver_version() -> int:
    number = ctypes.c_int()
    with suppress(OSError):  # another vendor's GPU
        ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(number))
    return number.value


def _tensorflow_version() -> tuple[int, ...]:
    for name in ("tensorflow", "tensorflow-cpu"):
        with suppress(PackageNotFoundError):
            return tuple(map(int, version(name).split(".")[:2]))
    return ()
