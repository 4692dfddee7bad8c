"""NCCL ranks against single-process references, with deterministic kernels and no TF32."""

import re

import pytest

from tests.gpu.conftest import RANKS
from tests.rigs import reference
from tests.rigs.dropin import Played
from tests.rigs.product import assert_close
from tests.rigs.series import Series

STEPS, BATCH = 24, 16
SGD = {"name": "sgd", "lr": 0.5}


@pytest.fixture(scope="module")
def nccl_logs(tmp_path_factory):
    logs = tmp_path_factory.mktemp("nccl")
    variables = {
        "NCCL_DEBUG": "INFO",
        "NCCL_DEBUG_SUBSYS": "COLL",
        "NCCL_DEBUG_FILE": str(logs / "%p.log"),
        "NVIDIA_TF32_OVERRIDE": "0",  # its 10 bits would hide an error of 1e-5
        "TF_DETERMINISTIC_OPS": "1",
    }
    with pytest.MonkeyPatch.context() as patch:
        for name, value in variables.items():
            patch.setenv(name, value)
        yield logs


@pytest.fixture(scope="module")
def runs(nccl_logs, tmp_path_factory):
    series = Series(tmp_path_factory.mktemp("gpu"), RANKS)

    def add(name, task="tasks.py:Smooth", length=STEPS, **train):
        fixed = {"batch_size": BATCH, "length": length, "deterministic": True}
        series.add(name, task, train=fixed | train, params={"validation": 0, "test": 0})

    for name, xla in (("compiled", True), ("plain", False), ("auto", "auto")):
        add(name, optimizer={"lr": 0.01}, xla=xla)
    for name, length in (("unbroken", STEPS), ("resumed", 9), ("resumed", STEPS)):
        add(name, "tasks.py:Noisy", length)
    for precision in ("mixed_float16", "mixed_bfloat16"):
        add(precision, "optimisation.py:Narrow", optimizer=SGD, precision=precision)
    return series.run()


@pytest.mark.parametrize("name", ["compiled", "plain", "auto"])
def test_ranks_end_where_a_single_process_does(runs, name):
    assert_close(runs[name].tensors(), reference.train_smooth(STEPS, BATCH, 0.01)[0])


def test_a_resume_is_exact(runs):
    assert len(runs["resumed"].record()["attempts"]) == 2
    assert_close(runs["resumed"].tensors(), runs["unbroken"].tensors(), 0)


@pytest.mark.parametrize(("name", "tolerance"), [("mixed_float16", 1e-3), ("mixed_bfloat16", 8e-3)])
def test_mixed_precision_follows_float32(runs, name, tolerance):
    expected, _ = reference.train_smooth(STEPS, BATCH, 0.05, optimizer=reference.Sgd())
    assert_close(runs[name].tensors(), expected, tolerance)


def test_nccl_carried_the_gradients(runs, nccl_logs):
    attempt = runs["plain"].record()["attempts"][0]
    assert (attempt["device"], attempt["allreduce"]["library"]) == ("gpu", "NCCL")
    assert sum(count >= STEPS for count in gradient_messages(nccl_logs)) == RANKS


def test_fit_ends_where_plain_keras_does(nccl_logs, tmp_path, monkeypatch):
    monkeypatch.setenv("NCCL_DEBUG_FILE", str(tmp_path / "%p.log"))
    recipes = ["sgd_clipped", "adam", "masked_xla", "reductions", "repeated_rows_xla"]
    played = Played(tmp_path, RANKS, recipes)
    for recipe in recipes:
        played.assert_as_plain_keras(recipe)
    assert sum(map(bool, gradient_messages(tmp_path))) == RANKS


def gradient_messages(logs):
    """For each process, its all-reduces that are too long to be votes alone."""
    counts = (re.findall(r"AllReduce: .*? count (\d+)", x.read_text()) for x in logs.glob("*.log"))
    return [sum(int(count) > 32 for count in own) for own in counts]
