"""Horovod built against MPICH, and the equivalence test on it. The system's MPI stays as it is.

MPICH_HOME names an installation; without it, micromamba fetches conda-forge's.
"""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from ringleader.launcher.horovod import cache
from tests.fixtures.horovod.environments import Environment
from tests.rigs.product import CHECKOUT, Run

# These count messages with Open MPI's own monitoring.
OPEN_MPI_ONLY = "around_the_ring or two_runs_on_three_ranks"


@pytest.fixture
def mpich(tmp_path):
    if given := os.environ.get("MPICH_HOME"):
        return Path(given)
    if not shutil.which("micromamba"):
        pytest.skip("set MPICH_HOME, or install micromamba to fetch conda-forge's MPICH")
    create = ["micromamba", "create", "-qy", "-p", tmp_path / "mpich", "--override-channels"]
    subprocess.run([*create, "-c", "conda-forge", "mpich"], check=True)
    return tmp_path / "mpich"


def test_ranks_compute_what_one_would_over_mpich(mpich, tmp_path):
    environment = Environment(tmp_path / "venv")
    # What `module load mpich` would set.
    environment.variables |= {
        "PATH": f"{mpich / 'bin'}{os.pathsep}{os.environ['PATH']}",
        "LD_LIBRARY_PATH": str(mpich / "lib"),
        "MPICH_CC": "cc",
        "MPICH_CXX": "c++",
        "XDG_CACHE_HOME": str(cache.folder().parents[1]),
    }
    output = environment.run("install.setup(print)")
    assert "is set up: it passed a 2-rank all-reduce" in output, output

    program = environment.python.with_name("ringleader")
    program.write_text(f'#!/bin/sh\nexec "{environment.python}" -P -m ringleader.launcher "$@"\n')
    program.chmod(0o755)
    tests = ["tests/ranks/test_equivalence.py", "-k", f"not ({OPEN_MPI_ONLY})"]
    command = [environment.python, "-m", "pytest", *tests, "--basetemp", tmp_path / "inner"]
    assert subprocess.run(command, cwd=CHECKOUT, env=environment.variables).returncode == 0

    run = Run(next(tmp_path.glob("inner/equal0/*/on 3")))
    allreduce = run.record()["attempts"][0]["allreduce"]
    assert "MPICH" in allreduce["library"]
    assert allreduce["algorithm"] == "auto"
