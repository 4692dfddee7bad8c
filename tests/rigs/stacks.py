"""Other software than the pinned: TensorFlows from pip, and MPIs and more from conda-forge.

What is fetched is kept under STACKS_DIR, if that is set, for the next time.
"""

import os
import shutil
import subprocess
import sys
from importlib.metadata import distributions
from pathlib import Path

import pytest

from tests.rigs.product import CHECKOUT, Run, finish, ringleader, start

_STOCK = {"HOROVOD_WITH_TENSORFLOW": "1", "HOROVOD_WITH_MPI": "1", "HOROVOD_WITHOUT_GLOO": "1"}


@pytest.fixture(scope="session")
def stacks(tmp_path_factory):
    return Path(os.environ.get("STACKS_DIR") or tmp_path_factory.mktemp("stacks"))


def from_conda(folder, *packages):
    if not (folder / "conda-meta").is_dir():
        if not shutil.which("micromamba"):
            pytest.skip(f"micromamba fetches {packages[0]}")
        create = ["micromamba", "create", "-qy", "-p", folder, "--override-channels"]
        subprocess.run([*create, "-c", "conda-forge", *packages], check=True)
    return folder


class Venv:
    def __init__(self, folder, *packages, python=sys.executable):
        self.folder, self.python = folder, folder / "bin" / "python"
        if not self.python.exists():
            subprocess.run([python, "-m", "venv", folder], check=True)
        self.packages = next(folder.resolve().glob("lib/python*/site-packages"))
        if packages:
            self.pip(*packages)

    def pip(self, *arguments, env=None):
        install = ("-m", "pip", "install", "--quiet", "--no-compile", *arguments)
        ringleader(*install, program=self.python, env=env).expect(0)

    def with_stock_horovod(self):
        """As a site would build it, from its own release."""
        self.pip("wheel", "packaging", "setuptools<70")
        self.pip("--no-build-isolation", "horovod==0.28.1", env=_STOCK | {"MAKEFLAGS": "-j2"})
        return self

    def versions(self):
        return {x.name.lower(): x.version for x in distributions(path=[str(self.packages)])}

    def ringleader(self, *arguments, **options):
        return ringleader(*arguments, program=self.python.with_name("ringleader"), **options)

    def pytest(self, folder, *arguments, env=None):
        """Some of this checkout's tests, on the Ringleader that is installed here."""
        self.pip("pytest", "hypothesis")
        command = ("-m", "pytest", "-q", "-p", "no:cacheprovider", "--basetemp", folder, *arguments)
        suite = start(*command, program=self.python, cwd=CHECKOUT, env=env)
        finish(suite, timeout=3600).expect(0)  # hundreds of tests, each with its own limit


def copy_checkout(folder):
    """pip builds in the tree that it is given."""
    hidden = shutil.ignore_patterns(".*", "tests", "runs", "build", "*.egg-info", "__pycache__")
    return shutil.copytree(CHECKOUT, folder, ignore=hidden)


def train_quickstart_and_fit(launch, folder):
    """An epoch of Fashion-MNIST and examples/fit.py, on 2 ranks. Returns the first's versions."""
    quickstart, fit = Run(folder / "quickstart"), Run(folder / "fit")
    launch("run", "quickstart", "train.length=1 epoch", "-n", 2, "--run-dir", quickstart).expect(0)
    assert quickstart.rows("test")[-1]["accuracy"] > 0.85
    script = ("python", CHECKOUT / "examples" / "fit.py", "--output", folder / "rings.keras")
    launch("run", "-n", 2, "--run-dir", fit, "--", *script).expect(0)
    assert fit.rows("validation")[-1]["accuracy"] > 0.9 and (folder / "rings.keras").exists()
    (attempt,) = quickstart.record()["attempts"]
    assert attempt["world_size"] == fit.record()["attempts"][0]["world_size"] == 2
    return attempt["versions"]
