"""What users get: a timed trial of XLA, its autotuner, and TF32.

Every save compares the replicas bit for bit, and fails the run if they differ.
"""

import subprocess

import pytest

from tests.gpu.conftest import RANKS
from tests.rigs import reference
from tests.rigs.product import assert_close
from tests.rigs.series import Series

STEPS, BATCH, CLIP = 30, 48, 1e-3
CONVOLVING = {
    "clipped": ({}, {}),
    "overlapped": ({"xla": True}, {"overlap": True}),
    "overlapped without XLA": ({"xla": False}, {"overlap": True}),
    "accumulated": ({"max_micro_batch": 4, "precision": "mixed_float16"}, {}),
    "lamb": ({"optimizer": {"name": "lamb"}}, {}),
}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    series = Series(tmp_path_factory.mktemp("defaults"), RANKS)
    for name, (train, allreduce) in CONVOLVING.items():
        series.add(
            name,
            "on_gpu.py:Convolving",
            params={"depth": 2, "width": 256},  # enough for XLA to have rival kernels
            train={"batch_size": BATCH, "length": STEPS, "clip_norm": CLIP, **train},
            allreduce=allreduce,
            checkpoint={"every": 10},
            log={"every": 10},
        )
    train = {"batch_size": 16, "length": STEPS, "optimizer": {"name": "sgd", "lr": 0.05}}
    series.add("smooth", train=train, params={"validation": 0, "test": 0})
    return series.run()


@pytest.mark.parametrize("name", CONVOLVING)
def test_replicas_that_clip_are_the_same_at_every_save(runs, name):
    rows = runs[name].rows("train")
    assert min(row["grad_norm"] for row in rows) > CLIP
    assert runs[name].steps()[-1] == STEPS and runs[name].rows("validation")
    assert rows[-1]["loss"] < rows[0]["loss"]


def test_overlap_changes_no_more_than_rounding(runs):
    plain, *others = (runs[name].rows("train")[0]["loss"] for name in list(CONVOLVING)[:3])
    assert others == pytest.approx([plain] * 2, rel=0.02)


def test_tf32_follows_float32_and_is_recorded(runs):
    expected, _ = reference.train_smooth(STEPS, 16, 0.05, optimizer=reference.Sgd())
    assert_close(runs["smooth"].tensors(), expected, 2e-3)
    query = ["nvidia-smi", "--id=0", "--query-gpu=compute_cap", "--format=csv,noheader"]
    (attempt,) = runs["smooth"].record()["attempts"]
    assert attempt["device"] == "gpu"
    assert attempt["tf32"] == (float(subprocess.check_output(query)) >= 8)
