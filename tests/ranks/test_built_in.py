"""Every small config trains on two ranks. tests/soak/ checks what each one learns."""

import math

import numpy as np
import pytest
from PIL import Image

from ringleader.configs.loader import load
from tests.rigs.series import Series
from tests.rigs.shipped import SMALL, add_briefly

STEPS = 3

pytestmark = pytest.mark.parametrize("name", SMALL)


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    series = Series(tmp_path_factory.mktemp("built-in"), ranks=2)
    for name in SMALL:
        add_briefly(series, name, name, STEPS)
    return series.run()


def test_every_step_has_a_finite_loss(runs, name):
    rows = runs[name].rows("train")
    assert [row["step"] for row in rows] == list(range(1, STEPS + 1))
    assert all(math.isfinite(row["loss"]) for row in rows)
    assert "no gradient" not in runs[name].said


def test_validation_has_the_metric_that_the_config_tracks(runs, name):
    rule = load(name).config.validation
    [row] = runs[name].rows(rule.splits[0] if rule.splits else "validation")
    assert row["step"] == STEPS
    assert math.isfinite(row[rule.metric])


def test_pictures_are_drawn(runs, name):
    paths = list(runs[name].path.glob(f"pictures/step-{STEPS:09}/*.png"))
    assert any(len(np.unique(Image.open(path))) > 2 for path in paths)
