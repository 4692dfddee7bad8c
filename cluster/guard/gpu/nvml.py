"""GPUs as NVIDIA's management library, NVML, sees them. Any call here may hang or crash.

NVML's indices are never used. They ignore CUDA_VISIBLE_DEVICES and CUDA's own order, and a
control group renumbers them.
"""

import time
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import cache
from typing import Any, TypeVar
from uuid import UUID

import pynvml

from ringleader.cluster.guard.gpu_samples import Sample

T = TypeVar("T")

_NOT_IN_MIG = 0xFFFFFFFF  # as a process's GPU instance


@cache
def start() -> None:
    pynvml.nvmlInit()


class Device:
    def __init__(self, handle: Any, uuid: str) -> None:
        self.uuid = uuid
        self.name = _if_known(lambda: _text(pynvml.nvmlDeviceGetName(handle)))
        self._handle = handle

    def sample(self) -> Sample:
        handle, busy, joules = self._handle, None, None
        # The first version of this call counts what the driver reserves, and nvidia-smi does not.
        memory = _if_known(lambda: pynvml.nvmlDeviceGetMemoryInfo(handle, pynvml.nvmlMemory_v2))
        if not self.uuid.startswith("MIG-"):  # these two could only be the whole card's
            busy = _if_known(lambda: pynvml.nvmlDeviceGetUtilizationRates(handle).gpu / 100)
            joules = _if_known(lambda: pynvml.nvmlDeviceGetTotalEnergyConsumption(handle) / 1000)
        used, total = (memory.used, memory.total) if memory else (None, None)
        return Sample(time.monotonic(), busy, used, total, joules)


def by_uuid(cuda_uuid: str) -> Device | None:
    """CUDA's 16 bytes, in hex, do not say whether they are a GPU's or a MIG instance's."""
    for uuid in (f"{kind}-{UUID(cuda_uuid)}" for kind in ("GPU", "MIG")):
        with suppress(pynvml.NVMLError):
            return Device(pynvml.nvmlDeviceGetHandleByUUID(uuid.encode()), uuid)
    return None


def used_by(pids: Collection[int]) -> list[Device]:
    """The whole GPUs on which one of these processes has a CUDA context.

    NVML knows processes by the host's numbers, so it may find none in a container.
    """
    found = []
    for index in range(_if_known(pynvml.nvmlDeviceGetCount) or 0):
        with suppress(pynvml.NVMLError):  # such as another job's GPU
            handle = pynvml.nvmlDeviceGetHandleByIndex(index)
            users = pynvml.nvmlDeviceGetComputeRunningProcesses(handle)
            if any(x.pid in pids and x.gpuInstanceId == _NOT_IN_MIG for x in users):
                found.append(Device(handle, _text(pynvml.nvmlDeviceGetUUID(handle))))
    return found


def _if_known(ask: Callable[[], T]) -> T | None:
    """A site's old `pynvml` distribution may shadow NVIDIA's module, and lack a function."""
    try:
        return ask()
    except (pynvml.NVMLError, AttributeError, TypeError):
        return None


def _text(answer: str | bytes) -> str:
    return answer.decode() if isinstance(answer, bytes) else answer
