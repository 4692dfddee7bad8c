"""A release's batch scripts on the test cluster."""

import sys

import pytest

from tests.rigs.product import Run
from tests.rigs.release import unpack
from tests.rigs.slurm_jobs import Login, log


class Released(Login):
    def __init__(self, cluster, home, release):
        self.cluster, self.home = cluster, unpack(release, home)
        self.env = cluster.env | {"VENV": sys.prefix}

    def queue(self, kind, *arguments):
        return self.slurm("sbatch", "--parsable", f"scripts/{kind}.sbatch", *arguments)

    def only(self, pattern):
        (path,) = self.home.glob(f"runs/{pattern}")
        return Run(path)


def slope_after(steps, rate=0.1):
    return pytest.approx(3 * (1 - (1 - 2 * rate) ** steps), abs=1e-5)


def slope_of(run):
    assert run.checkpoints(), log(run)
    return float(run.tensors()["model/slope"])
