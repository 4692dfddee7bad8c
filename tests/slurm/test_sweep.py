"""A sweep as one job array."""

import re

from tests.rigs import reference
from tests.rigs.product import Run, assert_close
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
