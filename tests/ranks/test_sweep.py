"""A sweep on this host, one point after another."""

import re
import signal

from tests.rigs.product import Run, finish, ringleader, start, until, write_config


def finished(folder):
    return [path.parents[1] for path in folder.glob("runs/*/metrics/test.csv")]


def test_a_sweep_outlives_a_failed_point_ends_on_ctrl_c_and_goes_on_from_there(
    tmp_path, numpy_ranks
):
    write_config(
        tmp_path, "tasks.py:Noisy", train={"batch_size": 16, "length": 40}, log={"every": 1}
    )
    # With no training examples, the first point fails, but only once it has started.
    sweep = ("sweep", "config.yaml", "params.train=0,50,60", "-n", 1)
    process = start(*sweep, cwd=tmp_path, env=numpy_ranks | {"PACE": "0.5"})
    (table,) = until(lambda: list(tmp_path.glob("runs/*/metrics/train.csv")), "a step", process)
    process.send_signal(signal.SIGINT)
    first = finish(process).expect(130)
    assert "there is no train data" in first.stderr
    assert re.search(r"stopped .* params.train=50$", first.stdout, re.MULTILINE)
    assert "point 3" not in first.stdout

    sweep = ("sweep", "config.yaml", "params.train=50,60", "-n", 1)
    second = ringleader(*sweep, cwd=tmp_path, env=numpy_ranks).expect(0)
    assert len(Run(table.parent.parent).record()["attempts"]) == 2
    runs = {run.record()["examples"]["train"]: run for run in map(Run, finished(tmp_path))}
    assert sorted(runs) == [50, 60]
    best = {n: min(row["loss"] for row in run.rows("validation")) for n, run in runs.items()}
    expected = [(runs[n].path.name, str(n)) for n in sorted(best, key=best.get)]
    for said in (second.stdout.rpartition("\n\n")[2], ringleader("runs", cwd=tmp_path).stdout):
        assert re.findall(r"^runs/(\S+) +finished +40 .*train=(\d+)$", said, re.M) == expected

    longer = ringleader(*sweep[:2], "params.train=50,60,70", "--dry-run", cwd=tmp_path).expect(0)
    (command,) = longer.stdout.splitlines()
    assert "params.train=70" in command


def test_a_value_that_the_task_refuses_is_found_before_any_point_starts(tmp_path):
    write_config(tmp_path)
    result = ringleader("sweep", "config.yaml", "params.train=50,many", cwd=tmp_path).expect(2)
    assert "params.train" in result.stderr
    assert not (tmp_path / "runs").exists()
