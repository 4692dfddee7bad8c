"""The compiler, MPI and TensorFlow that a build would use, and that its wheel then depends on."""

import json
import os
import platform
import re
import shlex
import shutil
import sysconfig
from dataclasses import dataclass
from pathlib import Path

from ringleader.configs.errors import UsageError
from ringleader.launcher.probe import probe
from ringleader.launcher.setup import commands
from ringleader.launcher.starters.mpi import Mpirun

_TENSORFLOW_PROBE = """
import json, tensorflow as tf
flags = tf.sysconfig.get_compile_flags() + tf.sysconfig.get_link_flags()
flags = [flag for flag in flags if not flag.startswith(("-I", "-L"))]
print("\\nanswer:", json.dumps([tf.__version__, tf.version.GIT_VERSION, *flags]))
"""
_OLDEST_CMAKE = (3, 13)


@dataclass(frozen=True)
class Toolchain:
    mpi_home: Path
    arch_flags: str
    abi: dict[str, str]
    """Everything that must be the same for a wheel built earlier to be the right one."""


def _answer(*command: str | Path) -> str:
    done = probe(*command)
    return "" if done.returncode else done.stdout.strip()


def _compiler() -> list[str]:
    return shlex.split(os.environ.get("CXX", "")) or ["c++"]


def _require_tools() -> Path:
    """Returns the MPI compiler wrapper."""
    mpicxx = shutil.which("mpicxx")
    cmake = re.search(r"(\d+)\.(\d+)", _answer("cmake", "--version"))
    is_recent = cmake and (int(cmake[1]), int(cmake[2])) >= _OLDEST_CMAKE
    tools = [
        (mpicxx, "mpicxx", "libopenmpi-dev", "openmpi"),
        (shutil.which(_compiler()[0]), _compiler()[0], "g++", "cxx-compiler"),
        (is_recent, "cmake 3.13+", "cmake", "cmake"),
        (shutil.which("make"), "make", "make", "make"),
        (shutil.which("patch"), "patch", "patch", "patch"),
    ]
    missing = [names for found, *names in tools if not found]
    if missing or mpicxx is None:
        programs, debian, conda = zip(*missing, strict=True)
        raise UsageError(
            f"building Horovod needs {', '.join(programs)} on PATH. Do one of these:\n"
            f"  sudo apt-get install {' '.join(debian)}\n"
            "  module load the site's MPI, compiler and CMake (see `module avail`)\n"
            f"  conda install -c conda-forge {' '.join(conda)}    (needs no root)"
        )
    return Path(mpicxx)


def _arch_flags() -> str:
    """The flags that Horovod would pick by itself, chosen here so that the cache knows them."""
    if chosen := os.environ.get("HOROVOD_BUILD_ARCH_FLAGS"):
        return chosen
    macros = _answer(*_compiler(), "-march=native", "-dM", "-E", "-xc++", os.devnull)
    return " ".join(
        f"-m{name}" for name in ("f16c", "avx", "fma") if f"__{name.upper()}__" in macros
    )


def inspect(mpirun: Mpirun, log: Path) -> Toolchain:
    mpicxx = _require_tools()
    output = commands.run("Importing TensorFlow", [*commands.PYTHON, "-c", _TENSORFLOW_PROBE], log)
    tensorflow = json.loads(re.findall(r"^answer: (.*)", output, re.MULTILINE)[-1])
    arch_flags = _arch_flags()
    abi = {
        "python": sysconfig.get_config_var("SOABI"),
        "tensorflow": " ".join(tensorflow),
        "mpi": mpirun.version,
        "mpi flags": _answer(mpicxx, "-show") or str(mpicxx.resolve()),
        "compiler": _answer(*_compiler(), "--version").partition("\n")[0],
        "libc": " ".join(platform.libc_ver()),
        "processor": f"{platform.machine()} {arch_flags}",
        **{name: os.environ.get(name, "") for name in ("CXXFLAGS", "CPPFLAGS", "LDFLAGS")},
    }
    return Toolchain(mpicxx.parent.parent, arch_flags, abi)
