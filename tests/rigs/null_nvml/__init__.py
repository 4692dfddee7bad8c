"""A stand-in for NVML's library, under NVIDIA's real Python package. Its values are scripted.

It shows which GPU is asked about and what becomes of the answers, and nothing of a real driver.
"""

import importlib.util
import os
import subprocess
from pathlib import Path

import pytest

from tests.rigs.product import NUMPY_RANKS

_HERE = Path(__file__).parent


def build(folder):
    tensorflow = Path(importlib.util.find_spec("tensorflow").submodule_search_locations[0])
    headers = tensorflow / "include/third_party/gpus/cuda/nvml/include"
    if not headers.is_dir():
        pytest.skip("this TensorFlow has no nvml.h")
    compile_ = ["cc", "-shared", "-fPIC", "-isystem", headers, _HERE / "nvml.c"]
    subprocess.run([*compile_, "-o", folder / "libnvidia-ml.so.1"], check=True)
    return folder


def uuid(digit, kind="GPU"):
    return "-".join([kind, *(str(digit) * length for length in (8, 4, 4, 4, 12))])


class Host:
    def __init__(self, library, folder):
        folder.mkdir()
        self.folder, self._library = folder, library

    def set(self, index, uuid, percent=-1, mebibytes=-1, watts=-1):
        """What is left out is not supported."""
        (self.folder / "new").write_text(f"{uuid} {percent} {mebibytes} {watts}")
        (self.folder / "new").replace(self.folder / f"gpu-{index}")

    def variables(self, taken=""):
        """For NumPy ranks. `taken` has the digit of each rank's UUID, as CUDA would tell it."""
        return NUMPY_RANKS | {
            "PYTHONPATH": os.pathsep.join([str(_HERE / "rank"), NUMPY_RANKS["PYTHONPATH"]]),
            "LD_LIBRARY_PATH": str(self._library),
            "NULL_NVML": str(self.folder),
            "NULL_NVML_TAKEN": taken,
        }
