"""The parts of CUDA and NCCL that a GPU build needs: from NVIDIA's wheels, or else a toolkit."""

import importlib.util
import os
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

from ringleader.configs.errors import UsageError
from ringleader.launcher.setup import installed

_LIBRARY_FOLDERS = ("lib", "lib64", "lib/*-linux-gnu", "targets/*/lib")
_HEADER_FOLDERS = ("include", "targets/*/include")


@dataclass(frozen=True)
class Cuda:
    include: tuple[Path, ...]
    runtime: Path
    nvrtc: Path
    nccl_header: Path
    nccl_library: Path

    @property
    def version(self) -> str:
        number = int(_defined(self.include[0] / "cuda.h", "CUDA_VERSION")[0])
        return f"{number // 1000}.{number % 1000 // 10}"

    def abi(self) -> dict[str, str]:
        nccl = ".".join(_defined(self.nccl_header, "NCCL_(?:MAJOR|MINOR|PATCH)"))
        # The libraries' folders are in the wheel's search path.
        return {"cuda": f"{self.version} {self.runtime}", "nccl": f"{nccl} {self.nccl_library}"}

    def build_environment(self) -> dict[str, str]:
        return {
            "HOROVOD_GPU_OPERATIONS": "NCCL",
            "HOROVOD_CUDA_INCLUDE": ";".join(map(str, self.include)),
            "HOROVOD_CUDA_RUNTIME": str(self.runtime),
            "HOROVOD_NCCL_LINK": "SHARED",
            # CMake tries this before any toolkit or environment that has an NCCL of its own.
            "HOROVOD_NCCL_HOME": str(self.nccl_header.parent.parent),
            "HOROVOD_NCCL_INCLUDE": str(self.nccl_header.parent),
            "HOROVOD_NCCL_LIB": str(self.nccl_library.parent),
        }


def find() -> Cuda:
    """Raises UsageError, with the remedy, if anything is missing."""
    major = _tensorflow_cuda_major()
    # The wheels come before a module's copies because TensorFlow loads those.
    toolkits = _toolkits(major)
    homes = [*_wheels("cuda_runtime", "cuda_nvcc", "cuda_cccl", "cuda_nvrtc"), *toolkits]
    nccl_homes = _folders_named_by("HOROVOD_NCCL_HOME") or [
        *_wheels("nccl"),
        *_folders_named_by("NCCL_HOME", "NCCL_ROOT"),
        *toolkits,
    ]
    runtime = _look_for(f"libcudart.so.{major}", _LIBRARY_FOLDERS, homes)
    # The headers must be of the runtime's own version.
    homes = [home for home in homes if home not in toolkits or runtime.is_relative_to(home)]
    nccl = _look_for("libnccl.so.2", _LIBRARY_FOLDERS, nccl_homes)
    nccl_homes = [home for home in nccl_homes if nccl.is_relative_to(home)]
    return Cuda(
        include=(
            _look_for("cuda_runtime.h", _HEADER_FOLDERS, homes).parent,
            _look_for("crt/host_config.h", _HEADER_FOLDERS, homes).parents[1],
            _look_for("nv/target", _HEADER_FOLDERS, homes).parents[1],
        ),
        runtime=runtime,
        nvrtc=_look_for(f"libnvrtc.so.{major}", _LIBRARY_FOLDERS, homes),
        nccl_header=_look_for("nccl.h", _HEADER_FOLDERS, nccl_homes),
        nccl_library=nccl,
    )


def _look_for(name: str, folders: tuple[str, ...], homes: list[Path]) -> Path:
    for home in homes:
        for folder in folders:
            if found := next(home.glob(f"{folder}/{name}"), None):
                return found
    raise UsageError(
        f"a GPU build needs {name}, which is not in {', '.join(map(str, homes))}; install "
        "Ringleader's `cuda` extra (`make EXTRAS=dev,cuda`), or name a toolkit and NCCL with "
        "HOROVOD_CUDA_HOME and HOROVOD_NCCL_HOME"
    )


def _defined(header: Path, names: str) -> list[str]:
    return re.findall(rf"#define {names} +(\d+)", header.read_text("utf-8", "replace"))


def _tensorflow_cuda_major() -> str:
    tensorflow = installed.package_folder("tensorflow")
    config = tensorflow and tensorflow / "include/third_party/gpus/cuda/cuda_config.h"
    text = config.read_text(encoding="utf-8") if config and config.is_file() else ""
    if match := re.search(r'TF_CUDA_VERSION "(\d+)', text):
        return match[1]
    raise UsageError(
        "the installed TensorFlow was built without CUDA; "
        "install the `tensorflow` package for Linux on x86-64, not `tensorflow-cpu`"
    )


def _folders_named_by(*variables: str) -> list[Path]:
    return [Path(os.environ[name]).absolute() for name in variables if os.environ.get(name)]


def _wheels(*names: str) -> list[Path]:
    nvidia = importlib.util.find_spec("nvidia")
    places = nvidia.submodule_search_locations if nvidia else None
    return [path for place in places or () for name in names for path in Path(place).glob(name)]


def _toolkits(major: str) -> list[Path]:
    nvcc = shutil.which("nvcc")
    return _folders_named_by("HOROVOD_CUDA_HOME") or [
        *_folders_named_by("CUDA_HOME", "CUDA_PATH"),
        *([Path(nvcc).resolve().parent.parent] if nvcc else []),
        *_folders_named_by("CONDA_PREFIX"),
        *Path("/usr/local").glob(f"cuda-{major}*"),
        Path("/usr"),
    ]
