"""Padding and sampling on 1, 2 and 3 ranks, against NumPy and across a resume.

3 ranks have 3, 2 and 2 rows, so with micro-batches of 2 only the first accumulates.
"""

import re

import numpy as np
import pytest

from tests.fixtures import sentences
from tests.rigs.product import assert_close
from tests.rigs.series import Series

STEPS, BATCH, LR, BREAK = 14, 7, 0.5, 5
KEY = "model/table"


def add(series, name, task="Padded", multiple=1, env=None, more=None, **train):
    fixed = {"batch_size": BATCH, "length": STEPS, "optimizer": {"name": "sgd", "lr": LR}}
    settings = {"params": {"multiple": multiple}, "validate": {"every": STEPS}} | (more or {})
    series.add(name, f"sentences.py:{task}", env, train=fixed | train, log={"every": 1}, **settings)


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    series = {ranks: Series(tmp_path_factory.mktemp("sampling"), ranks) for ranks in (1, 3)}
    one, three = series.values()
    torn = {"env": {"BAD": "40"}, "more": {"tolerate": {"bad_examples": 2}}}
    add(one, "padded")
    add(one, "sampled", "Sampled", 4, **torn)
    add(three, "accumulated", multiple=4, max_micro_batch=2)
    add(three, "with XLA", xla=True)
    for name, length in (("sampled", STEPS), ("resumed", BREAK), ("resumed", STEPS)):
        add(three, name, "Sampled", 4, **torn, length=length)
    add(one, "reweighted", "Sampled", length=1)
    add(one, "reweighted", "Sampled", env={"WEIGHT": "2"})
    add(one, "unpadded", multiple=0)
    add(one, "one at a time", multiple=0, batch_size=1, length=6)
    add(one, "not finite", env={"NAN": "3"})
    add(one, "per word", "PerWord", length=1)
    return {ranks: each.run() for ranks, each in series.items()}


def errors_and_slopes(table, batch, multiple):
    words = np.zeros((len(batch), -(-max(map(len, batch)) // multiple) * multiple), int)
    for row, own in zip(words, batch, strict=True):
        row[: len(own)] = own
    shares = (words[..., None] == np.arange(sentences.WORDS)).mean(1)
    errors = shares @ np.tanh(table).sum(1) - list(map(sentences.target, batch))
    return errors, 2 * (errors @ shares)[:, None] / np.cosh(table) ** 2, words.shape[1]


def reference(multiple):
    own, table, lengths = sentences.sentences("train"), sentences.first_table().astype(float), []
    order = np.concatenate([np.random.default_rng([0, e]).permutation(len(own)) for e in range(3)])
    for items in order[: STEPS * BATCH].reshape(STEPS, BATCH):
        _, slopes, length = errors_and_slopes(table, [own[x] for x in items], multiple)
        table -= LR * slopes / BATCH
        lengths.append(length)
    return table, lengths


@pytest.mark.parametrize(
    ("ranks", "name", "multiple"),
    [(1, "padded", 1), (3, "accumulated", 4), (3, "with XLA", 1)],
)
def test_a_model_without_a_mask_trains_and_scores_as_in_numpy(runs, ranks, name, multiple):
    run, (table, lengths) = runs[ranks][name], reference(multiple)
    assert [row["length"] for row in run.rows("train")] == lengths
    assert_close(run.tensors(), {KEY: table})
    own = sentences.sentences("validation")
    batches = (own[first : first + BATCH] for first in range(0, len(own), BATCH))
    errors = np.concatenate([errors_and_slopes(table, batch, multiple)[0] for batch in batches])
    assert run.rows("validation")[-1]["loss"] == pytest.approx(np.mean(errors**2), rel=1e-4)


def test_all_lengths_share_one_step_but_for_the_few_that_xla_compiles(runs):
    def traced(ranks, name):
        return set(re.findall(r"traced for (\w+)", runs[ranks][name].said))

    lengths = set(reference(1)[1])
    short, long = {str(x) for x in lengths if x <= 32}, {str(x) for x in lengths if x > 32}
    assert short and len(long) > 3
    assert traced(1, "padded") == {"None"}
    assert traced(3, "with XLA") >= {"None", *short}
    assert len(traced(3, "with XLA") & long) <= 1  # the search for coupling has a batch too
    assert runs[3]["with XLA"].said.count("are trained without XLA") == 1


def test_three_ranks_draw_and_pad_what_one_does_around_a_bad_example(runs):
    one, three = runs[1]["sampled"], runs[3]["sampled"]
    assert "item 40 (set 0 of the mix)" in three.said
    assert_close(three.tensors(), one.tensors())
    assert not np.allclose(one.tensors()[KEY], runs[1]["padded"].tensors()[KEY])
    for split in ("train", "validation"):
        for ours, theirs in zip(one.rows(split), three.rows(split), strict=True):
            assert (ours["length"], ours["loss"]) == pytest.approx(
                (theirs["length"], theirs["loss"]), rel=1e-4
            )


def test_a_resumed_run_ends_as_an_unbroken_one(runs):
    assert_close(runs[3]["resumed"].tensors(), runs[3]["sampled"].tensors(), tolerance=0)


def test_other_weights_are_no_resume(runs):
    run = runs[1]["reweighted"]
    assert "its sampling of the train data changed" in run.failure["cause"]
    assert run.steps() == [1]


def test_weights_on_validation_data_get_a_warning(runs):
    assert "each validation example counts once" in runs[1]["sampled"].said
    assert "warning" not in runs[1]["padded"].said


def test_unpadded_examples_that_never_share_a_batch_train_with_a_warning(runs):
    run = runs[1]["one at a time"]
    assert run.steps() == [6] and run.said.count("pad them with Data.padded()") == 1


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("unpadded", "pad them with Data.padded()"),
        ("not finite", "it comes from item 3"),
        ("per word", "a tensor of a WholeSet has rows of shape"),
    ],
)
def test_a_failure_names_its_cause(runs, name, message):
    assert message in runs[1][name].failure["cause"]
