"""A release's batch scripts for each way to start ranks, against this code."""

import os
import sys

import pytest

from tests.rigs.release import RELEASES
from tests.rigs.released_jobs import Released, slope_after, slope_of
from tests.slurm.conftest import cluster  # noqa: F401


@pytest.fixture(scope="module", params=RELEASES, ids=lambda path: path.name)
def login(cluster, tmp_path_factory, request):  # noqa: F811
    login = Released(cluster, tmp_path_factory.mktemp("release"), request.param)
    login.env["PATH"] = f"{sys.prefix}/bin:{os.environ['PATH']}"
    return login


@pytest.mark.parametrize("kind", ["chain", "mpirun", "horovodrun", "wrapped"])
def test_a_sites_own_way_trains(login, kind):
    login.finish(login.queue(kind))
    assert slope_of(login.run(kind)) == slope_after(6)


def test_the_smoke_test_takes_its_four_steps(login):
    login.finish(login.queue("smoke"))
    assert slope_of(login.only(".smoke-*")) == slope_after(4)


def test_the_script_that_is_edited_by_hand_trains(login):
    # It asks for GPUs, and the test cluster's are no real ones.
    script = login.home / "scripts" / "by-hand.sbatch"
    script.write_text(script.read_text().replace("# module load", "export CUDA_VISIBLE_DEVICES= #"))
    script.write_text(script.read_text().replace("#SBATCH --gres=gpu:2\n", ""))
    login.finish(login.queue("by-hand", "config.yaml", "--run-dir", "runs/by-hand"))
    assert slope_of(login.run("by-hand")) == slope_after(6)
