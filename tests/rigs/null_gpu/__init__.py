"""A stand-in for CUDA, under which TensorFlow places, compiles and launches for an H100.

XLA's real GPU compiler and autotuner run, but kernels compute nothing. So it shows placement,
compiled code, copies and waits, and no value, no speed, and nothing that cuDNN, cuBLAS or NCCL do.
"""

import ctypes
import importlib.util
import platform
import subprocess
from pathlib import Path

import pytest

# By the name of TensorFlow's list of a library's functions.
_LIBRARIES = {
    "cuda": "libcuda.so.1",
    "cudart": "libcudart.so.12",
    "cublas": "libcublas.so.12",
    "cublasLt": "libcublasLt.so.12",
    "cudnn": "libcudnn.so.9",
    "cufft": "libcufft.so.11",
    "cusolver": "libcusolver.so.11",
    "cusparse": "libcusparse.so.12",
    "nccl": "libnccl.so.2",
    "nvml": "libnvidia-ml.so.1",
}
_NVML_NOT_SUPPORTED = 3


def build(folder):
    """Returns the variables under which a new process finds the null GPU, and no other."""
    if platform.machine() != "x86_64":
        pytest.skip("TensorFlow's wheel has CUDA on x86-64 only")
    include = _package("tensorflow") / "include"
    lists = (include / f"xla/tsl/cuda/{name}.inc" for name in _LIBRARIES)
    names = {line.strip(' ",') for path in lists for line in path.read_text().splitlines()} - {""}
    # Every function that the C files leave out does nothing.
    (folder / "rest.c").write_text(
        "".join(
            f"__attribute__((weak)) int {name}() "
            f"{{ return {_NVML_NOT_SUPPORTED if name.startswith('nvml') else 0}; }}\n"
            for name in sorted(names)
        )
    )
    sources = [*Path(__file__).parent.glob("*.c"), folder / "rest.c"]
    headers = include / "third_party/gpus/cuda/include"
    compile_ = ["cc", "-O1", "-shared", "-fPIC", "-pthread", "-isystem", headers, *sources]
    # One file, named so that a process's list of what it has loaded shows it as cuDNN.
    subprocess.run([*compile_, "-o", folder / "libcudnn.so.null"], check=True)
    for name in _LIBRARIES.values():
        (folder / name).symlink_to("libcudnn.so.null")
    return {
        "LD_LIBRARY_PATH": str(folder),
        "CUDA_VISIBLE_DEVICES": "0",
        # The real ptxas and libdevice.
        "XLA_FLAGS": f"--xla_gpu_cuda_data_dir={_package('nvidia.cuda_nvcc')}",
        "TF_FORCE_GPU_ALLOW_GROWTH": "true",
    }


class Meters:
    """For a process that runs under those variables."""

    def __init__(self):
        self._library = ctypes.CDLL("libcuda.so.1")
        self._library.null_queued_seconds.restype = ctypes.c_double

    def read(self):
        names = ("launches", "waits", "all_reduces", "bytes_to_host", "bytes_to_device")
        return {name: ctypes.c_long.in_dll(self._library, f"null_{name}").value for name in names}

    def since(self, earlier):
        return {name: count - earlier[name] for name, count in self.read().items()}

    def queued_seconds(self):
        return self._library.null_queued_seconds()

    def set_kernel_seconds(self, seconds):
        ctypes.c_double.in_dll(self._library, "null_kernel_seconds").value = seconds


def _package(name):
    return Path(importlib.util.find_spec(name).submodule_search_locations[0])
