"""Losses over the global batch through NCCL and XLA, against one plain process."""

import pytest

from tests.gpu.conftest import RANKS
from tests.ranks.test_global_batch import BREAK, NARROW, STEPS, TASKS, add, expected
from tests.rigs.product import assert_close
from tests.rigs.series import Series

CASES = {task: (task, {"xla": True}) for task in TASKS} | {
    "Dice without XLA": ("Dice", {"xla": False}),
    "InfoNce by trial": ("InfoNce", {}),
    "Moco accumulated": ("Moco", {"xla": True, "max_micro_batch": 2}),
    "MaskedLanguage accumulated": ("MaskedLanguage", {"xla": True, "max_micro_batch": 5}),
}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    series = Series(tmp_path_factory.mktemp("global"), RANKS)
    for name, (task, train) in CASES.items():
        add(series, name, task, **train)
    for precision, (train, _) in NARROW.items():
        add(series, precision, "InfoNce", precision=precision, xla=True, **train)
    exact = {"max_micro_batch": 3, "deterministic": True}
    add(series, "undeclared", "Noisy", {"declared": False}, **exact)
    for name, length in (("declared", STEPS), ("resumed", BREAK), ("resumed", STEPS)):
        add(series, name, "Noisy", length=length, **exact)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("NVIDIA_TF32_OVERRIDE", "0")  # its 10 bits would hide an error of 1e-5
        return series.run()


@pytest.mark.parametrize("name", CASES)
def test_the_weights_are_those_of_one_process(runs, name):
    assert_close(runs[name].tensors(), expected(CASES[name][0])[0])
    assert "XLA cannot" not in runs[name].said


@pytest.mark.parametrize("precision", NARROW)
def test_mixed_precision_follows_float32(runs, precision):
    assert_close(runs[precision].tensors(), expected("InfoNce")[0], NARROW[precision][1])


def test_both_passes_draw_alike_and_a_teacher_resumes_exactly(runs):
    assert_close(runs["declared"].tensors(), runs["undeclared"].tensors())
    assert_close(runs["resumed"].tensors(), runs["declared"].tensors(), 0)
