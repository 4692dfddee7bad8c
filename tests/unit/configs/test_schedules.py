from fractions import Fraction

import keras
import pytest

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
