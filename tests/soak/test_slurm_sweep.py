"""Searches on the test cluster: more kinds of allocation, and halving over three rungs."""

import re

import pytest

from tests.rigs import reference, sweeps
from tests.rigs.product import assert_close
from tests.rigs.slurm_jobs import Login
from tests.slurm.conftest import new_cluster


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with new_cluster(tmp_path_factory) as running:
        yield running


@pytest.mark.parametrize(
    ("allocation", "parallel", "ranks", "gpus", "options"),
    [
        ("--nodes=2 --exclusive --gres=gpu:2", 2, 2, 2, ()),
        ("--nodes=2 --exclusive --gres=gpu:2", 2, 1, 1, ("-n", 1)),
        ("--nodes=2 --exclusive --gpus=4", 4, 1, 1, ()),
        ("--nodes=2 --exclusive --gpus-per-node=2", 4, 1, 1, ()),
        ("--nodes=2 --ntasks-per-node=2 --cpus-per-task=2 --gpus-per-task=1", 4, 1, 1, ()),
        ("--nodes=2 --ntasks-per-node=1 --cpus-per-task=8", 4, 2, 0, ("-n", 2)),
        ("--nodes=2 --exclusive --gres=gpu:2", 1, 3, 3, ("-n", 3, "--max-parallel", 2)),
    ],
)
def test_points_divide_an_allocation(cluster, tmp_path, allocation, parallel, ranks, gpus, options):
    sweeps.assert_divided(cluster, tmp_path, allocation, parallel, ranks, gpus, options)


def search(cluster, home, numpy_ranks):
    settings = {"train": {"batch_size": 16, "length": 27}, "validate": {"every": 3}}
    login = Login(cluster, home, task="tasks.py:Smooth", **settings)
    login.env |= numpy_ranks
    return login


def test_three_rungs_follow_each_other_on_the_code_that_was_submitted(
    cluster, tmp_path, numpy_ranks
):
    login = search(cluster, tmp_path, numpy_ranks)
    # The hook shows which variables each job has inherited from the one before it.
    hook = 'echo "inherited: ${ONCE-} ${RINGLEADER_RUN_DIR-}."; export ONCE=again'
    login.write("site.yaml", {"hooks": {"job": [hook]}})
    sweep = ("sweep", "config.yaml", "train.optimizer.lr=log(1e-4,3e-2)", "--random", 10)
    sweep += ("--halving", "--site", "site.yaml", "--max-parallel", 8)
    login.ringleader(*sweep).expect(0)
    source = (tmp_path / "tasks.py").read_text()
    (tmp_path / "tasks.py").write_text("raise SystemExit")
    while waiting := [row.array or row.id for row in cluster.queue()]:
        login.finish(*waiting)
    (tmp_path / "tasks.py").write_text(source)

    found = sweeps.table(login.ringleader(*sweep).expect(0).stdout, tmp_path)
    # This early, a higher rate is ahead.
    found = dict(sorted(found.items(), reverse=True))
    for (rate, (_, run)), steps in zip(found.items(), [27] * 2 + [9] * 2 + [3] * 6, strict=True):
        assert_close(run.tensors(), reference.train_smooth(steps, 16, rate)[0])
        assert bool(run.rows("test")) == (steps == 27)
        assert [path.read_text() for path in run.path.glob("code/2*/**/tasks.py")] == [source]
        said = (run.path / "logs" / "slurm.log").read_text()
        assert set(re.findall("inherited:.*", said)) == {"inherited:  ."}


def test_a_stopped_point_halts_the_search_and_wait_takes_it_up(cluster, tmp_path, numpy_ranks):
    login = search(cluster, tmp_path, numpy_ranks)
    sweep = ("sweep", "config.yaml", "train.optimizer.lr=0.001,0.01", "--halving", "--submit")
    first = login.ringleader(*sweep, "--max-parallel", 1, env={"PACE": "1"}).expect(0).stdout
    runs = {rate: run for rate, (_, run) in sweeps.table(first, tmp_path).items()}
    login.ringleader("stop", runs[0.01]).expect(0)
    login.finish(*re.findall(r"^submitted job (\d+)", first, re.MULTILINE))
    assert not cluster.queue() and runs[0.001].steps()[-1] == 9

    found = sweeps.table(login.ringleader(*sweep, "--wait").expect(0).stdout, tmp_path)
    assert [(x, run.steps()[-1]) for x, (_, run) in found.items()] == [(0.01, 27), (0.001, 9)]
    assert len(list(tmp_path.glob("runs/halving-*/after-rung-*"))) == 1
