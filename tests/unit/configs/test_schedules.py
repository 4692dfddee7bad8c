import math
from fractions import Fraction

import keras
import pytest

from ringleader.configs.errors import UsageError
from ringleader.configs.identity import run_hash
from ringleader.configs.loader import load
from ringleader.configs.schedules import LearningRate, Schedule

STEPS = range(60)
KERAS = keras.optimizers.schedules


def rates(**schedule):
    rate = LearningRate(0.1, Schedule(**schedule), batch_size=64, per_epoch=Fraction(10))
    return [rate(step) for step in STEPS]


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ({"name": "exponential", "every": 7, "factor": 0.5}, KERAS.ExponentialDecay(0.1, 7, 0.5)),
        (
            {"name": "staircase", "every": "2 epochs", "factor": 0.5},
            KERAS.ExponentialDecay(0.1, 20, 0.5, staircase=True),
        ),
        (
            {"name": "multistep", "at": [5, "3 epochs"], "factor": 0.1},
            KERAS.PiecewiseConstantDecay([4, 29], [0.1, 0.01, 0.001]),
        ),
        ({"name": "cosine", "span": 40, "floor": 0.02}, KERAS.CosineDecay(0.1, 40, alpha=0.2)),
        (
            {"name": "linear", "span": "4 epochs", "floor": 0.02},
            KERAS.PolynomialDecay(0.1, 40, 0.02),
        ),
        (
            {"name": "wsd", "span": 50, "cooldown": "2 epochs"},
            lambda step: KERAS.PolynomialDecay(0.1, 20, 0)(max(step - 30, 0)),
        ),
    ],
)
def test_shapes_agree_with_kerass_own(ours, theirs):
    assert rates(**ours) == pytest.approx([float(theirs(step)) for step in STEPS], rel=1e-5)


def test_decay_ends_at_the_floor():
    assert rates(name="staircase", every=1, factor=0.5, floor=0.02)[:5] == [
        0.1,
        0.05,
        0.025,
        0.02,
        0.02,
    ]


@pytest.mark.parametrize(
    ("more", "heights"),
    [
        ({}, [0, 0.5, 1, 0.5, 0, 0.5, 1, 0.5]),
        ({"factor": 0.5}, [0, 0.5, 1, 0.5, 0, 0.25, 0.5, 0.25]),
        ({"decay": 0.5}, [0, 1 / 4, 1 / 4, 1 / 16, 0, 1 / 64, 1 / 64, 1 / 256]),
    ],
)
def test_cycles_are_triangles_between_floor_and_peak(more, heights):
    found = rates(name="cyclic", period=4, floor=0.02, **more)[:8]
    assert found == pytest.approx([0.02 + 0.08 * height for height in heights])


def test_warm_up_and_batch_scaling_multiply_the_shape():
    assert rates(warmup=4, reference_batch_size=16)[:5] == pytest.approx([0.1, 0.2, 0.3, 0.4, 0.4])
    assert rates(reference_batch_size=16, scaling="sqrt")[0] == pytest.approx(0.2)


def test_lengths_in_epochs_follow_the_epochs_when_the_batch_has_changed():
    def rate(**schedule):
        """After 30 steps, which at ten to the epoch would be three."""
        return LearningRate(0.1, Schedule(**schedule), 64, Fraction(10))(30, Fraction(1))

    assert rate(name="linear", span="4 epochs") == pytest.approx(0.075)
    assert rate(name="linear", span=40) == pytest.approx(0.025)
    assert rate(name="wsd", span="1.5 epochs", cooldown=10) == pytest.approx(0.05)
    assert rate(name="multistep", at=[20, "2 epochs"], factor=0.5) == pytest.approx(0.05)
    assert rate(warmup="2 epochs") == pytest.approx(0.1 * 11 / 20)


def test_a_plateau_agrees_with_kerass_callback_and_counts_a_step_once():
    scores = [math.nan, 5, 4, 4, 6, 3, math.nan, 3.5, 3, 3, 2, 2.5, 9, 9, 9, 9, 9]
    theirs = keras.callbacks.ReduceLROnPlateau("loss", 0.5, 2, min_delta=0, min_lr=0.01)
    theirs.best = math.inf  # or it would take the first NaN for the best
    theirs.set_model(model := keras.Sequential())
    model.compile(keras.optimizers.SGD(0.1))
    schedule, saved = Schedule(name="plateau", factor=0.5, patience=2, floor=0.01), {}
    for step, score in enumerate(scores, 1):
        theirs.on_epoch_end(step, {"loss": score})
        for _ in range(2):
            ours = LearningRate(0.1, schedule, 64, Fraction(10))
            ours.plateau.restore(saved)
            ours.plateau.add(step, score)
            saved = ours.plateau.state()
        assert ours(step) == pytest.approx(float(model.optimizer.learning_rate))
    assert ours(step) == 0.01


PLATEAU = "train.schedule={name: plateau, factor: 0.5, patience: 2}"


def test_under_a_plateau_what_is_validated_is_mathematics():
    def hashes(*base):
        others = ("validate.every=7", "validate.metric=other", "validate.examples=5")
        return {run_hash(load("quickstart", [*base, x]).config) for x in ("seed=0", *others)}

    assert (len(hashes()), len(hashes(PLATEAU))) == (1, 4)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ([PLATEAU, "validate.every=5 min"], "needs validate.every in steps or epochs"),
        ([PLATEAU, "validate.every=null"], "needs validate.every in steps or epochs"),
        ([PLATEAU, "train.schedule.factor=10"], "must be less than 1"),
        (["train.schedule={name: wsd, span: 9}"], "needs span and cooldown"),
        (["train.freeze.stem=5 min"], "train.freeze.stem: give this in steps or epochs"),
        (["train.no_decay=[bias, *norm*]"], "quote text that begins with"),
        (["train.optimizer.exclude_from_weight_decay=[bias]"], "use train.no_decay"),
    ],
)
def test_refusals(overrides, message):
    with pytest.raises(UsageError, match=message):
        load("quickstart", overrides)
