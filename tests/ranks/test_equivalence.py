"""N ranks compute what one would, and rank 0 alone keeps the record.

test_tracking.py holds one rank to the same references, and test_data.py two.
"""

import json
import re
import sys

import numpy as np
import pytest

from tests.rigs import reference
from tests.rigs.product import Run, assert_close, bare_mpirun, ringleader, write_config

STEPS, BATCH, LR = 60, 16, 0.01  # 3 divides neither the batch nor any split


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    folder = tmp_path_factory.mktemp("equal") / "it's a $(folder)"
    write_config(
        folder,
        "watched.py:Watched",
        train={"batch_size": BATCH, "length": STEPS, "optimizer": {"lr": LR}},
        log={"every": 20},
        validate={"every": 25},
    )
    return folder


@pytest.fixture(scope="module")
def run(home):
    """On 3 ranks, each of which leaves a report in the folder `seen`."""
    run, seen = Run(home / "on 3"), {"SEEN": str(home / "seen")}
    run.result = ringleader("run", home / "config.yaml", "-n", 3, "--run-dir", run, env=seen)
    run.result.expect(0)
    return run


@pytest.fixture(scope="module")
def bare(home):
    """A second 3-rank run, by mpirun alone, with Open MPI counting who sends what to whom."""
    run = Run(home / "bare")
    counting = ("--mca", "pml", "ob1,monitoring", "--mca", "pml_monitoring_enable", "2")
    output = ("--mca", "pml_monitoring_enable_output", "3")
    prefix = bare_mpirun(
        3, *counting, *output, "--mca", "pml_monitoring_filename", str(home / "sent")
    )
    arguments = ("-m", "ringleader.trainer", home / "config.yaml", "--run-dir", run)
    seen = {"SEEN": str(home / "seen bare")}
    ringleader(*arguments, program=sys.executable, prefix=prefix, env=seen).expect(0)
    return run


@pytest.fixture(scope="module")
def expected():
    return reference.train_smooth(STEPS, BATCH, LR)


def reports(home):
    return [json.loads(path.read_text()) for path in sorted((home / "seen").iterdir())]


def test_ranks_end_where_a_single_process_does(run, expected):
    assert_close(run.tensors(), expected[0])


def test_replicas_are_bit_identical(home, run):
    saved = run.tensors()
    by_rank = [report["weights"] for report in reports(home)]
    assert len(by_rank) == 3
    for weights in by_rank:
        assert weights == {key: value.tobytes().hex() for key, value in saved.items()}


def test_two_runs_on_three_ranks_are_bit_identical(run, bare):
    first, second = run.tensors(""), bare.tensors("")
    assert first.keys() == second.keys()
    assert all(first[key].tobytes() == second[key].tobytes() for key in first)
    assert bare.status()["weights_sha256"] == run.status()["weights_sha256"]


@pytest.mark.parametrize(("split", "count"), [("validation", 101), ("test", 2)])
def test_scoring_counts_each_example_once(run, expected, split, count):
    wanted = reference.score_smooth(expected[0], split, count)
    row = run.rows(split)[-1]
    assert {name: row[name] for name in wanted} == pytest.approx(wanted, abs=1e-5)
    assert row["mean_id"] == (count - 1) / 2


def test_the_log_averages_over_all_ranks_and_the_whole_window(run, expected):
    rows = run.rows("train")
    assert [row["step"] for row in rows] == [20, 40, 60]
    assert [row["examples"] for row in rows] == [320, 640, 960]
    assert [row["loss"] for row in rows] == pytest.approx(
        np.reshape(expected[1], (3, 20)).mean(1), abs=1e-5
    )
    header = (run.path / "metrics" / "train.csv").read_text().partition("\n")[0].split(",")
    assert header[:5] == ["step", "epoch", "examples", "elapsed", "loss"]
    assert "lr" in header


def test_tensorboard_shows_what_the_tables_hold(run):
    for split in ("train", "validation", "test"):
        events = run.events(split).Scalars("loss")
        rows = run.rows(split)
        assert [event.step for event in events] == [row["step"] for row in rows]
        assert [event.value for event in events] == pytest.approx([row["loss"] for row in rows])
        assert len(list((run.path / "tensorboard" / split).iterdir())) == 1


def test_only_rank_0_writes_outside_logs_and_failures(home, run):
    chief, *others = reports(home)
    assert {"run.json", "metrics", "checkpoints", "tensorboard"} <= {
        re.sub(r"^\.|\.partial$", "", name) for name in chief["written"]
    }
    for report in others:
        assert set(report["written"]) <= {"logs", "failures"}
        assert set(report["open_for_writing"]) <= {"logs", "failures"}
    assert "lease" in chief["open_for_writing"]


def test_an_ordinary_step_makes_no_control_collective(home, run):
    for report in reports(home):
        calls = report["control_calls_by_step"]
        assert calls["2"] == calls["19"]
        assert calls["24"] < calls["25"]  # validation does make some


def test_the_console_is_one_clean_stream_and_each_rank_has_a_log(run):
    result = run.result
    assert result.stderr == ""
    assert result.stdout.count("hello from rank") == 1
    assert "tensorboard --logdir" in result.stdout
    assert "oneDNN" not in result.stdout
    for rank in range(3):
        assert f"hello from rank {rank}" in (run.path / "logs" / f"rank-{rank}.log").read_text()
    assert not list((run.path / "failures").iterdir())


def test_status_has_the_documented_fields(run):
    status = run.status()
    best = min(run.rows("validation"), key=lambda row: row["loss"])
    assert (status["state"], status["step"], status["world_size"]) == ("finished", STEPS, 3)
    assert (status["attempts"], status["job_id"], status["failure"]) == (1, None, None)
    assert status["stop_reason"] is None
    assert status["examples_per_second"] > 0
    assert status["metrics"]["test"] == run.rows("test")[-1]
    path = str(run.path / "checkpoints" / f"step-{int(best['step']):09}")
    assert status["best"] == {
        "metric": "loss",
        "value": best["loss"],
        "step": best["step"],
        "path": path,
    }


def test_gradients_travel_around_the_ring(home, bare):
    assert bare.record()["attempts"][0]["allreduce"]["algorithm"] == "ring"
    # In a ring of three, a rank sends 4/3 of the 161 gradients to its successor in every step.
    ring_bytes = STEPS * 161 * 4 * 4 / 3
    for rank in range(3):
        profile = (home / f"sent.{rank}.prof").read_text()
        lines = re.findall(r"^I\t\d\t(\d)\t(\d+) bytes\t(\d+) msgs", profile, re.MULTILINE)
        # Horovod's negotiation adds a word to the count whenever its thread wakes.
        sent = {int(peer): int(size) - 8 * int(count) for peer, size, count in lines}
        assert sent[(rank + 1) % 3] > 0.9 * ring_bytes
        assert sent[(rank - 1) % 3] < 0.2 * ring_bytes


def test_a_finished_run_says_so_and_starts_nothing(home, run):
    result = ringleader("run", home / "config.yaml", "-n", 2, "--run-dir", run).expect(0)
    assert "already finished" in result.stdout
    assert run.status()["attempts"] == 1
