"""From a sweep's arguments to its points."""

import pytest

from ringleader.configs.errors import UsageError
from ringleader.launcher.commands.sweep.grid import make_points, split_values
from ringleader.launcher.jobs.job import training_job


def points(*arguments):
    return make_points("quickstart", arguments, [], None)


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
    ],
)
def test_a_bad_grid_is_refused(arguments, message):
    with pytest.raises(UsageError, match=message):
        points(*arguments)
