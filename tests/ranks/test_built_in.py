"""The shipped configs train. tests/soak/ checks what each small one learns, on two ranks."""

import math

import numpy as np
import pytest
from PIL import Image

from ringleader.configs.loader import load
from tests.rigs.product import CHECKOUT
from tests.rigs.series import Series
from tests.rigs.shipped import SMALL, add_briefly

STEPS = 3
EXAMPLE = CHECKOUT / "examples" / "regression.yaml"

each_small_config = pytest.mark.parametrize("name", SMALL)


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    series = Series(tmp_path_factory.mktemp("built-in"), ranks=1)
    brief = {"train": {"length": 250}, "validate": {"every": None}}
    series.add("quickstart", load("quickstart").config.task, extends="quickstart", **brief)

    random = np.random.default_rng(0)
    for split, count in (("train", 640), ("validation", 50)):
        x = random.normal(size=(count, 8))  # float64, as NumPy makes it
        np.savez(series.folder / f"{split}.npz", x=x, y=x @ np.arange(8) / 4)
    data = {"paths": {"data": "$HERE"}, "env": {"HERE": str(series.folder)}}
    series.add("example", load(EXAMPLE).config.task, extends=str(EXAMPLE), **data)

    for name in SMALL:
        add_briefly(series, name, name, STEPS)
    return series.run()


def test_the_quickstart_learns(runs):
    assert runs["quickstart"].rows("test")[-1]["accuracy"] > 0.8


def test_the_example_task_learns(runs):
    assert runs["example"].rows("validation")[-1]["mae"] < 0.01


@each_small_config
def test_every_step_has_a_finite_loss(runs, name):
    rows = runs[name].rows("train")
    assert [row["step"] for row in rows] == list(range(1, STEPS + 1))
    assert all(math.isfinite(row["loss"]) for row in rows)
    assert "no gradient" not in runs[name].said


@each_small_config
def test_validation_has_the_metric_that_the_config_tracks(runs, name):
    rule = load(name).config.validation
    [row] = runs[name].rows(rule.splits[0] if rule.splits else "validation")
    assert row["step"] == STEPS
    assert math.isfinite(row[rule.metric])


@each_small_config
def test_pictures_are_drawn(runs, name):
    paths = list(runs[name].path.glob(f"pictures/step-{STEPS:09}/*.png"))
    assert any(len(np.unique(Image.open(path))) > 2 for path in paths)
