"""Losses over the global batch against plain TensorFlow in one process, on 1 and 3 ranks.

3 ranks have 6, 5 and 5 rows, so with micro-batches of 5 only the first accumulates.
"""

from functools import cache

import numpy as np
import pytest

from tests.fixtures import problem
from tests.rigs import coupled_reference as plain
from tests.rigs.product import assert_close
from tests.rigs.reference import training_batches
from tests.rigs.series import Series

STEPS, BATCH, LR, BREAK, SCORED = 10, 16, 0.1, 4, 37
TASKS = {
    "MaskedLanguage": plain.masked_language,
    "InfoNce": plain.info_nce,
    "Dice": plain.dice,
    "Moco": plain.moco,
    "Byol": plain.byol,
}
WAYS = {"whole": {}, "accumulated": {"max_micro_batch": 2}}
CASES = {f"{task} {way}": (task, train) for task in TASKS for way, train in WAYS.items()}
ON_THREE = {
    "Moco with XLA": ("Moco", {"xla": True, "max_micro_batch": 5}),
    "MaskedLanguage with XLA": ("MaskedLanguage", {"xla": True}),
}
NARROW = {"mixed_float16": ({"max_micro_batch": 5}, 2e-3), "mixed_bfloat16": ({}, 2e-2)}


def add(series, name, task, params=None, **train):
    fixed = {"batch_size": BATCH, "length": STEPS, "optimizer": {"name": "sgd", "lr": LR}}
    scored = SCORED if name in CASES and name.endswith("accumulated") else 0
    params = {"validation": scored, "test": 0} | (params or {})
    series.add(name, f"coupled.py:{task}", train=fixed | train, params=params, log={"every": 1})


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    one, three = (Series(tmp_path_factory.mktemp("global"), ranks) for ranks in (1, 3))
    for name, (task, train) in CASES.items():
        add(one, name, task, **train)
    add(one, "nothing counted", "MaskedLanguage", {"above": 99}, max_micro_batch=7)
    for name, (task, train) in (CASES | ON_THREE).items():
        add(three, name, task, **train)
    for precision, (train, _) in NARROW.items():
        add(three, precision, "InfoNce", precision=precision, **train)
    add(three, "undeclared", "Noisy", {"declared": False}, max_micro_batch=3)
    for name, length in (("declared", STEPS), ("resumed", BREAK), ("resumed", STEPS)):
        add(three, name, "Noisy", max_micro_batch=3, length=length)
    return {1: one.run(), 3: three.run()}


@cache
def expected(task):
    return plain.train(TASKS[task], STEPS, BATCH, LR)


@pytest.mark.parametrize(
    ("ranks", "name"), [(1, x) for x in CASES] + [(3, x) for x in CASES | ON_THREE]
)
def test_weights_and_logged_terms_are_those_of_one_process(runs, ranks, name):
    weights, log = expected((CASES | ON_THREE)[name][0])
    run = runs[ranks][name]
    assert_close(run.tensors(), weights)
    for row, terms in zip(run.rows("train"), log, strict=True):
        assert {term: row[term] for term in terms} == pytest.approx(terms, rel=1e-5)
    assert "WholeBatch" not in run.said


@pytest.mark.parametrize("precision", NARROW)
def test_mixed_precision_follows_float32(runs, precision):
    assert_close(runs[3][precision].tensors(), expected("InfoNce")[0], NARROW[precision][1])


@pytest.mark.parametrize("way", WAYS)
def test_the_rows_come_in_order(runs, way):
    disorder = [np.mean(np.diff(x["id"]) < 0) for x in training_batches(STEPS, BATCH)]
    rows = runs[3][f"InfoNce {way}"].rows("train")
    assert [row["disorder"] for row in rows] == pytest.approx(disorder, abs=1e-6)


def test_no_counts_give_no_gradient_and_no_nan(runs):
    run = runs[1]["nothing counted"]
    assert_close(run.tensors(), problem.first_weights(), 0)
    assert {(row["loss"], row["grad_norm"]) for row in run.rows("train")} == {(0, 0)}


def test_the_second_pass_has_the_firsts_draws_and_moves_statistics_once(runs):
    assert_close(runs[3]["declared"].tensors(), runs[3]["undeclared"].tensors())


def test_a_teacher_that_follows_batch_norm_resumes_bit_for_bit(runs):
    assert len(runs[3]["resumed"].record()["attempts"]) == 2
    assert_close(runs[3]["resumed"].tensors(), runs[3]["declared"].tensors(), 0)


@pytest.mark.parametrize("ranks", [1, 3])
@pytest.mark.parametrize("task", TASKS)
def test_scores_are_totals_over_the_split_or_means_over_full_batches(runs, ranks, task):
    data, weights = problem.examples("validation", SCORED), expected(task)[0]

    def terms(rows):
        found = TASKS[task](weights, {name: array[rows] for name, array in data.items()})
        return {name: float(value) for name, value in found.items()}

    wanted, batches = terms(slice(None)), [terms(slice(n, n + BATCH)) for n in (0, 16, 21)]
    for name in {"InfoNce": ["contrast"], "Dice": ["dice"], "Moco": ["loss"]}.get(task, ()):
        wanted[name] = np.average([batch[name] for batch in batches], weights=[16, 16, 5])
    wanted["loss"] = sum(wanted.values())
    row = runs[ranks][f"{task} accumulated"].rows("validation")[-1]
    assert {name: row[name] for name in wanted} == pytest.approx(wanted, rel=1e-5)
