"""Worker processes and a user's own tf.data pipeline, beside real MPI.

Both run with `train.deterministic`, under which TensorFlow refuses some operations and rewrites
pipelines.
"""

import json

import psutil
import pytest

from tests.rigs import reference
from tests.rigs.product import Run, assert_close, ringleader, write_config

STEPS, BATCH, LR = 20, 15, 0.01


def launch(folder, task):
    train = {"batch_size": BATCH, "length": STEPS, "optimizer": {"lr": LR}, "deterministic": True}
    config = write_config(folder, task, train=train, validate={"every": 10}, log={"every": STEPS})
    run = Run(folder / "run")
    ringleader("run", config, "-n", 2, "--run-dir", run, env={"SEEN": str(folder)}).expect(0)
    return run


@pytest.fixture(scope="module")
def reading(tmp_path_factory):
    return launch(tmp_path_factory.mktemp("reading"), "readers.py:Reading")


def test_a_bound_method_in_workers_trains_as_the_reference_does(reading):
    assert_close(reading.tensors(), reference.train_smooth(STEPS, BATCH, LR)[0])
    scores = reference.score_smooth(reading.tensors(), "validation", 101)
    row = reading.rows("validation")[-1]
    assert {name: row[name] for name in scores} == pytest.approx(scores, abs=1e-5)


def test_ranks_share_out_the_cores(reading):
    pids = [record["pid"] for record in reading.rank_records().values()]
    first, second = (json.loads((reading.path.parent / f"{pid}.cpus").read_text()) for pid in pids)
    assert set(first).isdisjoint(second)


def test_workers_have_neither_mpi_nor_a_gpu_and_end_with_the_run(reading):
    ranks = {record["pid"] for record in reading.rank_records().values()}
    notes = {int(p.stem): json.loads(p.read_text()) for p in reading.path.parent.glob("*.json")}
    workers = {pid: note for pid, note in notes.items() if pid not in ranks}
    assert sorted(note.pop("parent") for note in workers.values()) == sorted(ranks)
    assert list(workers.values()) == [{"mpi": False, "gpus": "", "deaf": True}] * 2
    assert not any(map(psutil.pid_exists, workers))


def test_ranks_stay_in_step_when_their_parts_run_out_unevenly(tmp_path):
    run = launch(tmp_path, "readers.py:Streaming")
    # Rank 0 takes 8 a step from its 92 examples, and rank 1 takes 7 from its 11.
    first, second = [n for n in range(103) if n % 10], list(range(0, 103, 10))
    seen = (first * 2)[: 8 * STEPS] + (second * 13)[: 7 * STEPS]
    assert run.rows("train")[-1]["mean_id"] == pytest.approx(sum(seen) / len(seen))
    assert [row["mean_id"] for row in run.rows("validation")] == [50, 50]
    assert [row["mean_id"] for row in run.rows("test")] == [0.5]
