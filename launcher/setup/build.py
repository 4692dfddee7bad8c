"""One wheel for one toolchain: from the cache, or compiled and put there."""

import json
import os
import re
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import psutil

from ringleader.launcher.setup import cache, commands, installed, kernels, progress, source
from ringleader.launcher.setup.cuda import Cuda
from ringleader.launcher.setup.toolchain import Toolchain

_OPTIONS = {
    "HOROVOD_WITH_TENSORFLOW": "1",
    "HOROVOD_WITH_MPI": "1",
    "HOROVOD_WITHOUT_GLOO": "1",
    "HOROVOD_WITHOUT_PYTORCH": "1",
    "HOROVOD_WITHOUT_MXNET": "1",
    "HOROVOD_WITHOUT_NVTX": "1",
    # CMake 4 refuses the old minimum versions in Horovod's third-party code.
    "CMAKE_POLICY_VERSION_MINIMUM": "3.5",
    "CMAKE_GENERATOR": "Unix Makefiles",
}
_MEMORY_PER_COMPILER = 2**30
_MOST_COMPILERS = 8


@dataclass(frozen=True)
class Recipe:
    toolchain: Toolchain
    cuda: Cuda | None = None

    def facts(self) -> dict[str, str]:
        return {
            "source": source.SHA256,
            "patches": source.patches_digest(),
            **self.toolchain.abi,
            **(self.cuda.abi() if self.cuda else {}),
            **_OPTIONS,
        }

    @property
    def label(self) -> installed.Label:
        key = cache.digest(json.dumps(self.facts(), sort_keys=True))
        return installed.Label(source.patches_digest(), key, self.cuda is not None)

    @property
    def folder(self) -> Path:
        return cache.folder("builds", self.label.key)

    def cached_wheel(self) -> Path | None:
        return next(self.folder.glob("*.whl"), None)


def compile_wheel(
    recipe: Recipe, archive: Path | None, say: Callable[[str], None], draw: bool
) -> Path:
    log = recipe.folder / "build.log"
    log.write_text(json.dumps(recipe.facts(), indent=2) + "\n")
    archive = archive or source.fetch(say, log)
    devices = f"NCCL and CUDA {recipe.cuda.version}" if recipe.cuda else "the CPU"
    say(f"Building Horovod {source.VERSION} for {devices}. This takes a few minutes; log: {log}")
    with tempfile.TemporaryDirectory(prefix="ringleader-", dir=_scratch_parent()) as name:
        scratch = Path(name)
        tree = source.unpack(archive, scratch, log)
        if recipe.cuda:
            kernels.embed(recipe.cuda, tree)
        options = ["--verbose", "--no-deps", "--no-index", "--no-build-isolation", "--no-cache-dir"]
        command = commands.pip("wheel", *options, "--wheel-dir", scratch, tree)
        with progress.compiling(say, draw) as on_line:
            env = environment(recipe, scratch)
            commands.run("Building Horovod", command, log, env=env, on_line=on_line)
        return cache.keep(next(scratch.glob("*.whl")), recipe.folder)


def _scratch_parent() -> str:
    # Horovod's CMake puts its own path into flags and regular expressions unquoted.
    usual = tempfile.gettempdir()
    return usual if re.fullmatch(r"[\w/.-]+", usual, re.ASCII) else "/tmp"


def environment(recipe: Recipe, scratch: Path) -> dict[str, str]:
    # Horovod's build obeys these, so left in they would change the wheel behind the key's back.
    inherited = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("HOROVOD_") and name != "CCL_ROOT"
    }
    # Its CMake splits TensorFlow's path at spaces, so it gets to import TensorFlow through a link.
    links = scratch / "links"
    links.mkdir()
    if tensorflow := installed.package_folder("tensorflow"):
        (links / "tensorflow").symlink_to(tensorflow)
    return {
        **inherited,
        **_OPTIONS,
        **(recipe.cuda.build_environment() if recipe.cuda else {}),
        "HOROVOD_LOCAL_VERSION": str(recipe.label),
        "HOROVOD_BUILD_ARCH_FLAGS": recipe.toolchain.arch_flags,
        "MPI_HOME": str(recipe.toolchain.mpi_home),
        "MAKEFLAGS": f"-j{_compilers()}",
        "PYTHONPATH": os.pathsep.join(filter(None, [str(links), inherited.get("PYTHONPATH")])),
        "TMPDIR": str(scratch),
    }


def _compilers() -> int:
    by_memory = psutil.virtual_memory().available // _MEMORY_PER_COMPILER
    return max(1, min(len(os.sched_getaffinity(0)), by_memory, _MOST_COMPILERS))
