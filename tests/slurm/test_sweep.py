"""A sweep as one job array, as one array for each rung, and inside an allocation."""

import re

import pytest

from tests.rigs import reference, sweeps
from tests.rigs.product import Run, assert_close, until
from tests.rigs.slurm_jobs import Login, shellcheck

RATES = (0.001, 0.03, 0.01)


def test_three_points_finish_as_one_throttled_array(cluster, tmp_path, numpy_ranks):
    login = Login(cluster, tmp_path, task="tasks.py:Smooth", train={"batch_size": 16, "length": 20})
    login.env |= numpy_ranks
    grid = f"train.optimizer.lr={','.join(map(str, RATES))}"
    sweep = ("sweep", "config.yaml", grid, "--submit", "--max-parallel", 2)
    script = login.ringleader(*sweep, "--dry-run").expect(0).stdout
    assert "#SBATCH --array=0-2%2\n" in script
    shellcheck(script)
    assert not (tmp_path / "runs").exists()

    first = login.ringleader(*sweep, "--wait").expect(0)
    rows = re.findall(r"^(runs/\S+) +finished .*lr=(\S+)$", first.stdout, re.MULTILINE)
    runs = {float(rate): Run(tmp_path / path) for path, rate in rows}
    assert sorted(runs) == sorted(RATES)
    for rate, run in runs.items():
        assert_close(run.tensors(), reference.train_smooth(20, 16, rate)[0])
    losses = [min(row["loss"] for row in run.rows("validation")) for run in runs.values()]
    assert losses == sorted(losses)

    again = login.ringleader(*sweep).expect(0)
    assert "3 finished, 0 to do" in again.stderr
    assert "submitted" not in again.stdout


def test_halving_goes_on_by_itself_across_a_requeue_and_an_edit(cluster, tmp_path, numpy_ranks):
    settings = {"train": {"batch_size": 16, "length": 30}, "validate": {"every": 10}}
    login = Login(cluster, tmp_path, task="tasks.py:Smooth", **settings, log={"every": 1})
    login.env |= numpy_ranks
    sweep = ("sweep", "config.yaml", f"train.optimizer.lr={','.join(map(str, RATES))}")
    sweep += ("--halving", "--submit")
    first = login.ringleader(*sweep, env={"PACE": "0.3"}).expect(0).stdout
    array, follow_up = re.findall(r"^submitted job (\d+)", first, re.MULTILINE)
    runs = {rate: run for rate, (_, run) in sweeps.table(first, tmp_path).items()}
    until(runs[0.03].logged_step, "a step")
    login.slurm("scontrol", "requeue", f"{array}_1")
    meanwhile = login.ringleader(*sweep).expect(0).stdout
    assert "submitted" not in meanwhile

    config = (tmp_path / "config.yaml").read_text()
    (tmp_path / "config.yaml").write_text("task: gone")
    login.finish(array, follow_up)
    login.finish(*(row.array or row.id for row in cluster.queue()))
    (tmp_path / "config.yaml").write_text(config)
    last = login.ringleader(*sweep).expect(0).stdout
    assert "submitted" not in last
    states = [(rate, state) for rate, (state, _) in sweeps.table(last, tmp_path).items()]
    assert states == [(0.03, "finished"), (0.01, "dropped"), (0.001, "dropped")]
    assert len(runs[0.03].record()["attempts"]) == 3
    for rate, steps in {0.03: 30, 0.01: 10, 0.001: 10}.items():
        assert_close(runs[rate].tensors(), reference.train_smooth(steps, 16, rate)[0])


@pytest.mark.parametrize(
    ("allocation", "parallel", "ranks", "gpus"),
    [
        ("--nodes=2 --exclusive --gres=gpu:2", 4, 1, 1),
        ("--nodes=1 --ntasks=1 --cpus-per-task=8 --mem=2G", 3, 1, 0),
    ],
)
def test_points_divide_an_allocation(cluster, tmp_path, allocation, parallel, ranks, gpus):
    sweeps.assert_divided(cluster, tmp_path, allocation, parallel, ranks, gpus)
