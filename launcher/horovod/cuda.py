"""The CUDA toolkit and NCCL for a GPU build."""

import importlib.util
import os
import re
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from ringleader.configs.errors import UsageError
from ringleader.launcher.horovod import commands, installed

_NVCC_PROFILE = """\
TOP = $(_HERE_)/..
CICC_PATH = $(TOP)/nvvm/bin
NVVMIR_LIBRARY_DIR = $(TOP)/nvvm/libdevice
PATH += $(CICC_PATH):$(_HERE_):
INCLUDES += "-I$(TOP)/include" $(_SPACE_)
LIBRARIES =+ $(_SPACE_) "-L$(TOP)/lib64"
"""


@dataclass(frozen=True)
class Cuda:
    toolkit: Path
    version: str
    arch: tuple[int, ...]
    nccl_header: Path
    nccl_library: Path

    def abi(self) -> dict[str, str]:
        header = self.nccl_header.read_text(encoding="utf-8", errors="replace")
        nccl = ".".join(re.findall(r"#define NCCL_(?:MAJOR|MINOR|PATCH) +(\d+)", header))
        # The library's folder is in the wheel's search path.
        return {"cuda": f"{self.version} for {self.arch}", "nccl": f"{nccl} {self.nccl_library}"}

    def build_environment(self, scratch: Path) -> dict[str, str]:
        return {
            "HOROVOD_GPU_OPERATIONS": "NCCL",
            "HOROVOD_CUDA_HOME": str(conventional_layout(self.toolkit, scratch / "cuda")),
            "HOROVOD_BUILD_CUDA_CC_LIST": ",".join(map(str, self.arch)),
            "HOROVOD_NCCL_LINK": "SHARED",
            # CMake tries this before any toolkit or environment that has an NCCL of its own.
            "HOROVOD_NCCL_HOME": str(self.nccl_header.parent.parent),
            "HOROVOD_NCCL_INCLUDE": str(self.nccl_header.parent),
            "HOROVOD_NCCL_LIB": str(self.nccl_library.parent),
        }


def gpu_architectures() -> tuple[int, ...]:
    """The compute capabilities of this host's GPUs, such as (80, 90); empty without a GPU."""
    listing = commands.answer("nvidia-smi", "--query-gpu=compute_cap", "--format=csv,noheader")
    found = re.findall(r"^(\d+)\.(\d)$", listing or "", re.MULTILINE)
    return tuple(sorted({int(major + minor) for major, minor in found}))


def find(arch: Sequence[int]) -> Cuda:
    """Raises UsageError, with the remedy, if anything that a build for `arch` needs is missing."""
    major = _tensorflow_cuda_major()
    toolkit, version = _find_toolkit(major)
    listing = commands.answer(toolkit / "bin" / "nvcc", "--list-gpu-code") or ""
    known = sorted({int(code) for code in re.findall(r"sm_(\d+)", listing)})
    if unknown := sorted(set(arch) - set(known)):
        raise UsageError(
            f"CUDA {version} in {toolkit} cannot compile for architecture {unknown[0]}; "
            f"--cuda-arch takes {', '.join(map(str, known))} (80 for an A100, 90 for an H100)"
        )
    return Cuda(toolkit, version, tuple(sorted(set(arch))), *_find_nccl(toolkit))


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


def _toolkit_candidates(major: str) -> Iterator[Path]:
    if chosen := _folders_named_by("HOROVOD_CUDA_HOME"):
        yield from chosen
        return
    yield from _folders_named_by("CUDA_HOME", "CUDA_PATH")
    if nvcc := shutil.which("nvcc"):
        yield Path(nvcc).resolve().parent.parent
    yield from _folders_named_by("CONDA_PREFIX")
    yield Path("/usr/local/cuda")
    yield from Path("/usr/local").glob(f"cuda-{major}*")


def _find_toolkit(major: str) -> tuple[Path, str]:
    rejected = []
    for home in dict.fromkeys(_toolkit_candidates(major)):
        banner = commands.answer(home / "bin" / "nvcc", "--version") or ""
        release = re.search(r"release ((\d+)\.\d+)", banner)
        if not release:
            rejected.append(f"{home} has no working bin/nvcc")
        elif release[2] != major:
            rejected.append(f"{home} is CUDA {release[1]}")
        elif not (home / "include" / "cuda_runtime.h").is_file() and not _conda_target(home):
            rejected.append(f"{home} has no include/cuda_runtime.h")
        else:
            return home, release[1]
    raise UsageError(
        f"TensorFlow is built for CUDA {major}, and no such toolkit was found "
        f"({'; '.join(rejected)}). Do one of these:\n"
        f"  module load cuda/{major}    (see `module avail cuda`)\n"
        f"  set HOROVOD_CUDA_HOME to a CUDA {major} toolkit. This makes one without root:\n"
        f"    micromamba create -p FOLDER -c conda-forge cuda-version={major} "
        "cuda-nvcc-impl cuda-cudart-dev cuda-cudart-static"
    )


def _find_nccl(toolkit: Path) -> tuple[Path, Path]:
    nvidia = importlib.util.find_spec("nvidia")
    places = nvidia.submodule_search_locations if nvidia else None
    wheels = [Path(place, "nccl") for place in places or ()]
    # The wheel's copy comes before a module's because TensorFlow loads that one.
    homes = _folders_named_by("HOROVOD_NCCL_HOME") or [
        *wheels,
        *_folders_named_by("NCCL_HOME", "NCCL_ROOT"),
        toolkit,
        Path("/usr"),
    ]
    for home in homes:
        header = home / "include" / "nccl.h"
        libraries = [*home.glob("lib*/libnccl.so.2"), *home.glob("lib/*-linux-gnu/libnccl.so.2")]
        if header.is_file() and libraries:
            return header, libraries[0]
    raise UsageError(
        f"no NCCL (include/nccl.h and libnccl.so.2) in {', '.join(map(str, homes))}; install "
        "Ringleader's `cuda` extra (`make EXTRAS=dev,cuda`), or set HOROVOD_NCCL_HOME"
    )


def _conda_target(home: Path) -> Path | None:
    header = next(home.glob("targets/*/include/cuda_runtime.h"), None)
    return header.parent.parent if header else None


def conventional_layout(toolkit: Path, place: Path) -> Path:
    """The toolkit with bin, include, lib64 and nvvm side by side, as Horovod's CMake expects.

    conda spreads them over `targets/`, so such a toolkit is arranged anew in `place`.
    """
    target = _conda_target(toolkit)
    if target is None or (toolkit / "include" / "cuda_runtime.h").is_file():
        return toolkit
    (place / "bin").mkdir(parents=True)
    (place / "include").symlink_to(target / "include")
    (place / "lib64").symlink_to(target / "lib")
    (place / "nvvm").symlink_to(toolkit / "nvvm")
    for tool in ("bin2c", "crt", "cudafe++", "fatbinary", "nvlink", "ptxas"):
        (place / "bin" / tool).symlink_to(toolkit / "bin" / tool)
    # A copy, because nvcc reads the profile that lies beside its real file.
    shutil.copy(toolkit / "bin" / "nvcc", place / "bin")
    (place / "bin" / "nvcc.profile").write_text(_NVCC_PROFILE)
    return place
