"""From a sweep's arguments to its points."""

import math

import numpy as np
import pytest

from ringleader.configs.errors import UsageError
from ringleader.launcher.commands.sweep.grid import make_points, split_values
from ringleader.launcher.commands.sweep.ranges import Range, draw
from ringleader.launcher.commands.sweep.rungs import plan_rungs
from ringleader.launcher.jobs.job import training_job


def points(*arguments, random=None):
    return make_points("quickstart", arguments, [], None, random)


@pytest.mark.parametrize(
    "values",
    [
        ["1", "2e-3", "2 epochs"],
        ["[1,2]", "[[3,4],5]", "{a: 1, b: [2,3]}"],
        ['"a,b"', "'it''s, here'", r'"\",["'],
        ["it's", "isn't"],
        ["['],', 1]", "x"],
    ],
)
def test_brackets_and_quotes_keep_their_commas(values):
    assert split_values(",".join(values)) == split_values(", ".join(values)) == values


def test_each_point_is_the_run_that_run_would_make():
    grid = points("seed=1,2", "train.length=5", "train.batch_size=8,16", "description=first try")
    assert [point.job.folder for point in grid] == [
        training_job("quickstart", [f"seed={seed}", f"train.batch_size={batch}"], None).folder
        for seed in (1, 2)
        for batch in (8, 16)
    ]
    assert grid[1].job.loaded.config.description == "first try: seed=1 train.batch_size=16"
    assert {str(point.job.loaded.config.train.length) for point in grid} == {"5 steps"}


def test_points_that_share_a_hash_are_named_apart_and_stay_so_as_the_grid_grows():
    def folders(*arguments):
        return [point.job.folder.path.name for point in points(*arguments)]

    few, more = folders("train.length=5,2 epochs"), folders("seed=0,1", "train.length=5,2 epochs,9")
    assert more[:2] == few and len(set(more)) == 6
    assert "-train.length=2_epochs-" in few[1]
    assert len(set(folders(f"paths.data=/{'long/' * 20}a,/{'long/' * 20}b,a/b,a-b"))) == 4


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["seed"], "not a setting with its values"),
        (["seed=1,"], "empty value"),
        (["seed=1", "seed=2"], "given twice"),
        (["train.optimizer.lr=0.1,1e-1"], "the same point"),
        (["train.bach_size=1,2"], "did you mean"),
        (["seed=1,2", "train.batch_size=8,0"], "in the point seed=1 train.batch_size=0"),
        ([f"params.{name}=0,1,2,3,4,5,6,7,8,9" for name in "abcdefghi"], "may have 1,000"),
        (["seed=int(1,9)"], "--random 20"),
    ],
)
def test_a_bad_grid_is_refused(arguments, message):
    with pytest.raises(UsageError, match=message):
        points(*arguments)


@pytest.mark.parametrize(
    ("text", "place"),
    [
        ("log(1e-4,1e-1)", lambda x: (math.log10(x) + 4) / 3),
        ("log(0.99, 0.999)", lambda x: math.log(x / 0.99) / math.log(0.999 / 0.99)),
        ("uniform(-1,3)", lambda x: (x + 1) / 4),
        ("int(1,1000)", lambda x: x / 1000),
    ],
)
def test_a_range_is_covered_evenly_on_its_scale(text, place):
    axes = {"a": Range.read("a", text), "b": Range.read("b", "int(0,1000000000)")}
    drawn = np.array(draw(axes, 1000), float)
    places = np.sort([place(value) for value in drawn[:, 0]])
    assert places[0] >= 0 and places[-1] <= 1
    # Kolmogorov and Smirnov's bound at 1%, and three standard errors of a correlation.
    assert np.abs(places - np.linspace(0, 1, 1000)).max() < 1.63 / math.sqrt(1000)
    assert abs(np.corrcoef(drawn.T)[0, 1]) < 3 / math.sqrt(1000)


def test_more_random_points_only_add_to_the_same_ones():
    space = ("train.optimizer.lr=log(1e-6,1e-1)", "params.hidden=int(8,9)", "seed=1,2")
    few, more = points(*space, random=3), points(*reversed(space), random=20)
    assert [point.job.folder for point in few] == [point.job.folder for point in more[:3]]
    assert len({point.job.folder for point in more}) == 20
    params = {repr(point.job.loaded.config.params["hidden"]) for point in more}
    assert params == {"8", "9"}
    for point in few:
        assert point.job.folder == training_job("quickstart", point.settings, None).folder

    unhashed = [points("train.length=int(1,50)", random=count)[0] for count in (1, 5)]
    assert unhashed[0].job.folder == unhashed[1].job.folder


def test_the_draws_are_frozen():
    drawn = draw({"train.optimizer.lr": Range("log", 1e-4, 1e-1)}, 10)
    assert drawn[8:] == [("0.00658",), ("0.000854",)]


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("params.x=log(0,1)", "above 0"),
        ("params.x=uniform(2,1)", "the lower"),
        ("params.x=uniform(0,inf)", "two numbers"),
        ("params.x=log(1,2,3)", "two numbers"),
        ("params.x=int(0.5,3)", "whole numbers"),
        ("params.x=loguniform(1,2)", "the ranges are"),
        ("params.x=0,log(1,2)", "only value"),
        ("params.x=int(1,4)", "only 4 different"),
    ],
)
def test_a_bad_range_is_refused(argument, message):
    with pytest.raises(UsageError, match=message):
        points(argument, random=5)


@pytest.mark.parametrize(
    ("count", "length", "every", "expected"),
    [
        (27, "540", "60", [(27, "60 steps"), (9, "180 steps"), (3, "540 steps")]),
        (10, "10 epochs", "1 epoch", [(10, "1 epoch"), (4, "3 epochs"), (2, "10 epochs")]),
        (27, "2 epochs", "1 epoch", [(27, "1 epoch"), (9, "2 epochs")]),
        (2, "1 epoch", "50", [(2, "0.33 epochs"), (1, "1 epoch")]),
    ],
)
def test_rungs_fall_on_validations(count, length, every, expected):
    grid = points(
        "seed=int(0,999)", f"train.length={length}", f"validate.every={every}", random=count
    )
    assert [(rung.points, str(rung.until)) for rung in plan_rungs(grid)] == expected


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["seed=1"], "at least two points"),
        (["train.length=5,9"], "give train.length only one value"),
        (["seed=1,2", "validate.every=null"], "turn them on"),
        (["seed=1,2", "train.length=1 epoch"], "none comes before 1 epoch"),
        (["seed=1,2", "train.length=5 min"], "steps or epochs"),
    ],
)
def test_halving_refuses_what_it_cannot_compare(arguments, message):
    with pytest.raises(UsageError, match=message):
        plan_rungs(points(*arguments))
