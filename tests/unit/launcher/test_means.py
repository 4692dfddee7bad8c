"""`runs --mean-over` and `--sizes`."""

import json
import math
import subprocess

import numpy as np
import pytest

from ringleader.cluster.run.records import Module, RunRecord
from ringleader.cluster.run.table_writing import Table
from ringleader.configs.errors import UsageError
from ringleader.launcher.commands import means
from ringleader.launcher.commands.listing import ranked_statuses
from ringleader.launcher.commands.runs import runs
from tests.rigs.records import Records
from tests.rigs.saved_runs import make_run, save_checkpoint

LOSSES = {0.1: [0.9, 0.7, 1.4], 0.01: [0.3, 0.5, 0.35]}  # by rate, then by seed


def scored(root, name, loss, *settings, kind=None):
    folder = make_run(root / name, "validate={metric: loss, mode: min}", *settings)
    save_checkpoint(folder, 10, {"model/w": np.zeros(1)}, loss=loss)
    row = {"step": 10, "epoch": 1, "examples": 10, "elapsed": 1, "loss": 2 * loss}
    Table(folder.table("test"), print).append(row)
    Records(folder.path).launch("job.1", steps=(0, 10), saved=10, kind=kind)
    return folder


@pytest.fixture
def grid(tmp_path):
    return [
        scored(tmp_path, f"{rate}-{seed}", loss, f"train.optimizer.lr={rate}", f"seed={seed}")
        for rate, losses in LOSSES.items()
        for seed, loss in enumerate(losses)
    ]


def printed(capsys, root, **options):
    runs(root, as_json=True, **options)
    return json.loads(capsys.readouterr().out)


def test_means_and_spreads_are_numpys_and_the_best_comes_first(grid, tmp_path, capsys):
    found = printed(capsys, tmp_path, mean_over=["seed"])
    assert found["left_out"] == []
    for group, rate in zip(found["groups"], (0.01, 0.1), strict=True):
        assert (group["settings"], group["count"]) == ({"train.optimizer.lr": rate}, 3)
        for spread, factor in ((group["best"], 1), (group["metrics"]["test"]["loss"], 2)):
            x = factor * np.array(LOSSES[rate])
            expected = [x.mean(), x.std(ddof=1), x.min(), x.max()]
            assert [spread[key] for key in ("mean", "std", "min", "max")] == pytest.approx(expected)
    runs(tmp_path, mean_over=["seed"])
    row = capsys.readouterr().out.splitlines()[1]
    assert row.split() == ["0.01", "3", "0.3833", "±", "0.1", "0.7667", "±", "0.21"]
    (group,) = printed(capsys, tmp_path, mean_over=["seed, train.optimizer"])["groups"]
    assert group["best"]["mean"] == pytest.approx(np.mean(list(LOSSES.values())))


def test_a_run_that_does_not_belong_is_named_and_changes_no_mean(grid, tmp_path):
    before, rate = means.mean_over(ranked_statuses(grid), ["seed"]), "train.optimizer.lr=0.1"
    others = [
        scored(tmp_path, "failed", 9, rate, "seed=7", kind="error"),
        scored(tmp_path, "amended", 9, rate, "seed=8"),
        scored(tmp_path, "copy", 9, rate, "seed=0"),
        scored(tmp_path, "0.old-20260101-000000", 9, rate, "seed=1"),
    ]
    statuses = ranked_statuses(grid + others)
    next(x for x in statuses if x["path"] == str(others[1].path))["amendments"] = [{"step": 5}]
    text = means.means_text(after := means.mean_over(statuses, ["seed"]))
    assert [group.pop("unfinished") for group in after["groups"]] == [0, 1]
    assert after["groups"] == [
        {key: x[key] for key in after["groups"][0]} for x in before["groups"]
    ]
    assert {x["path"] for x in after["left_out"]} == {str(x.path) for x in others}
    assert text.count("left out: ") == 4 and "3 (1 unfinished)" in text.splitlines()[2]


def test_runs_that_imported_different_code_are_averaged_with_a_warning(grid, caplog):
    for digests, warned in (("aa", False), ("ab", True)):
        for folder, digest in zip(grid, digests, strict=False):  # the third is of a release
            record = RunRecord.read(folder.record)
            record.modules = {"model": Module(path="model.py", sha256=digest)}
            record.write(folder.record)
        means.mean_over(ranked_statuses(grid), ["seed"])
        assert ("the task's code differs" in caplog.text) == warned


@pytest.mark.parametrize("setting", ["train.length=7", "paths.data=other", "validate.examples=5"])
def test_a_setting_outside_the_runs_hash_still_parts_the_groups(tmp_path, capsys, setting):
    scored(tmp_path, "a", 1, "params.fold=0", "description=x", "log.every=3")
    scored(tmp_path, "b", 2, "params.fold=1")
    scored(tmp_path, "c", 9, "params.fold=2", setting)
    groups = printed(capsys, tmp_path, mean_over=["params.fold"])["groups"]
    assert [(x["count"], x["best"]["mean"]) for x in groups] == [(2, 1.5), (1, 9)]
    assert groups[1]["best"]["std"] is None


def test_a_score_that_is_not_finite_is_not_averaged_away(tmp_path, capsys):
    scored(tmp_path, "a", 1, "seed=1")
    scored(tmp_path, "b", math.nan, "seed=2")
    runs(tmp_path, mean_over=["seed"])
    assert capsys.readouterr().out.splitlines()[1].split() == [
        "2",
        "1",
        "(1",
        "of",
        "2)",
        "not",
        "finite",
    ]


def test_a_misspelt_key_is_refused(grid, tmp_path):
    with pytest.raises(UsageError, match="did you mean seed"):
        runs(tmp_path, mean_over=["seeds"])


def test_a_size_is_that_of_the_files_and_follows_no_link(tmp_path, capsys):
    folder = scored(tmp_path / "runs", "a", 1)
    (tmp_path / "large").write_bytes(bytes(100_000))
    (folder.path / "link").symlink_to(tmp_path)
    find = ["find", folder.path, "-not", "-type", "d", "-printf", "%s "]
    size = sum(map(int, subprocess.check_output(find).split()))
    assert printed(capsys, tmp_path / "runs", sizes=True)[0]["bytes"] == size
    runs(tmp_path / "runs", sizes=True)
    assert f"{size / 1000:.1f} kB" in capsys.readouterr().out
