"""The NVIDIA GPUs that this process can use, as their driver tells: which they are, and where."""

import ctypes
from dataclasses import dataclass
from pathlib import Path

from ringleader.cluster.hosts import expand

_PCI = Path("/sys/bus/pci/devices")


@dataclass(frozen=True)
class Gpu:
    uuid: str  # a MIG instance has its own
    cpus: frozenset[int] = frozenset()  # those of its NUMA node, if that is known


def read_gpus() -> tuple[Gpu, ...]:
    """In CUDA's order, which is TensorFlow's. It starts CUDA, so a forked child cannot use that."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
        read_uuid = driver.cuDeviceGetUuid_v2
    except (OSError, AttributeError):
        return ()
    if driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count := ctypes.c_int())):
        return ()
    found = []
    for ordinal in range(count.value):
        uuid, address = ctypes.create_string_buffer(16), ctypes.create_string_buffer(32)
        driver.cuDeviceGet(ctypes.byref(device := ctypes.c_int()), ordinal)
        if read_uuid(uuid, device):
            return ()
        driver.cuDeviceGetPCIBusId(address, len(address), device)
        found.append(Gpu(uuid.raw.hex(), _cpus_near(address.value.decode())))
    return tuple(found)


def _cpus_near(address: str) -> frozenset[int]:
    try:
        ranges = (_PCI / address.lower() / "local_cpulist").read_text().strip()
    except OSError:
        return frozenset()
    return frozenset(map(int, expand(f"[{ranges}]") if ranges else ()))
