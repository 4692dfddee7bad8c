import math

import numpy as np
import pytest

from tests.fixtures.mnist_and_flow import write_mnist
from tests.rigs.product import Run, ringleader
from tests.rigs.series import Series
from tests.rigs.shipped import add_briefly


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    run = Run(tmp_path_factory.mktemp("capsules") / "run")
    ringleader("run", "capsules-small", "-n", 2, "--run-dir", run).expect(0)
    return run


@pytest.fixture(scope="module")
def runs(tmp_path_factory, small):
    folder = tmp_path_factory.mktemp("capsules-more")
    write_mnist(folder / "mnist", count=40)
    series = Series(folder, ranks=2)
    series.add(
        "tuned",
        "capsules",
        extends="capsules-small",
        params={"numbers": True, "new_classes": 90},
        init_from={"path": str(small), "include": ["convolution", "primary", "classes"]}
        | {"freeze": "convolution"},
        train={"length": 500, "schedule": {"span": 500}},
        test={"splits": ["test"], "examples": 9000},
    )
    full = {
        "params": {"held_out": 10},
        "paths": {"data": str(folder / "mnist")},
        "train": {"batch_size": 4},
    }
    tests = {"splits": ["test", "overlaid", "tiled"], "examples": 8}
    add_briefly(series, "full", "capsules", 3, **full, test=tests)
    add_briefly(series, "numbers", "capsules-numbers", 3, **full, init_from=str(folder / "full"))
    return series.run()


def test_the_small_config_reaches_its_accuracy(small, record_property):
    [test] = small.rows("test")
    record_property("test", test)
    assert 0.85 <= test["accuracy"] < test["top_2"] < test["top_5"]


def test_it_finds_objects_in_overlaid_images(small, record_property):
    [scores] = small.rows("overlaid")
    record_property("overlaid", scores)
    chance = 2 / 10
    assert min(scores["accuracy"], scores["objects_precision"]) > 2 * chance


def test_fine_tuning_learns_new_classes_from_the_chosen_layers(small, runs, record_property):
    tuned, before = runs["tuned"], small.tensors()
    record_property("test", tuned.rows("test")[0])
    after = tuned.tensors()
    same = {key for key in before.keys() & after.keys() if np.array_equal(before[key], after[key])}
    assert same == {"model/model/convolution/kernel", "model/model/convolution/bias"}
    assert tuned.rows("test")[0]["accuracy"] > 0.5  # one of 90


@pytest.mark.parametrize("name", ["full", "numbers"])
def test_the_full_configs_train_on_idx_files(runs, name):
    assert [math.isfinite(row["loss"]) for row in runs[name].rows("train")] == [True] * 3
    assert "no gradient" not in runs[name].said


def test_the_full_config_has_both_multi_object_tests(runs):
    for split in ("overlaid", "tiled"):
        assert math.isfinite(runs["full"].rows(split)[0]["objects_f2"])


def test_by_default_fine_tuning_loads_all_but_the_decoder(runs):
    said = runs["numbers"].said
    assert "(5 tensors, 6,804,224 values)" in said
    assert "skipped: decoder/*" in said
    assert "left fresh: model/new_classes/kernel, new_decoder/*" in said
