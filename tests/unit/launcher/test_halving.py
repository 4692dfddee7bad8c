"""Halving over points that bring earlier work with them."""

import pytest

from ringleader.cluster.protocol import Exit
from ringleader.cluster.run.records import Amendment
from ringleader.cluster.run.table_writing import Table
from ringleader.configs.errors import UsageError
from ringleader.launcher.backends.local.backend import Local
from ringleader.launcher.cli.app import make_app
from ringleader.launcher.commands.follow import Ending
from ringleader.launcher.commands.sweep.grid import make_points
from ringleader.launcher.commands.sweep.rungs import plan_rungs, ranked
from ringleader.launcher.commands.sweep.running import Runner
from tests.rigs.records import Records
from tests.rigs.saved_runs import make_run

GRID = ("seed=1,2", "train.length=30", "validate={every: 10, metric: loss, mode: min}")


@pytest.fixture(autouse=True)
def _home(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Local, "check", lambda *_: None)
    monkeypatch.setattr(Runner, "run", lambda *_: Ending([], signalled=True))  # Ctrl-C at once


def trained(losses, *earlier):
    """The grid's points, each with its losses by step, from a run with these other settings."""
    points = make_points("quickstart", GRID, [], None)
    for point, own in zip(points, losses, strict=True):
        folder = make_run(point.job.folder.path, *point.job.source[1:], *earlier)
        Records(folder.path).launch("job.1", steps=(0, max(own)))
        for step, loss in own.items():
            row = {"step": step, "epoch": 0, "examples": step, "elapsed": 1, "loss": loss}
            Table(folder.table("validation"), print).append(row)
    return points


def halve(*words):
    words = ("sweep", "quickstart", *GRID, "--halving", *words)
    return make_app(words[:1])(words, standalone_mode=False)


@pytest.mark.parametrize("earlier", ["validate.every=25", "validate.examples=8"])
def test_scores_that_were_taken_in_another_way_are_not_compared(earlier):
    trained([{25: 0.1}, {25: 0.2}], earlier)
    with pytest.raises(UsageError, match=f"another {earlier.partition('=')[0]}"):
        halve()
    assert halve("--fresh") == Exit.STOPPED


def test_scores_from_other_paths_draw_a_warning(capsys):
    trained([{10: 0.1}, {10: 0.2}], "paths.data=/small")
    halve()
    assert "2 points had other paths" in capsys.readouterr().err


def test_the_score_of_the_weights_that_all_began_with_makes_no_tie():
    points = trained([{0: 0.1, 10: 9.0}, {0: 0.1, 10: 0.2}])
    assert [x.score for x in ranked(points, plan_rungs(points)[0])] == [0.2, 9.0]


def test_points_that_go_on_from_their_sources_step_are_refused():
    with pytest.raises(UsageError, match="from step 0"):
        halve("init_from={path: pre, step: true}")


def test_no_old_run_is_left_to_compete_after_fresh_and_ctrl_c(capsys):
    points = trained([{10: 0.1}, {10: 0.2}])
    halve("--fresh")
    assert not any(point.job.folder.is_run() for point in points)
    assert "the same command without --fresh goes on" in capsys.readouterr().out


def test_an_amended_point_is_not_shown_as_its_settings_own_result(capsys):
    records = Records(trained([{10: 0.1}, {10: 0.2}])[1].job.folder.path)
    records.run.amendments = [Amendment(step=5, mathematics={"seed": 3})]
    records.run.write(records.folder.record)
    halve()
    said = capsys.readouterr().out
    assert "seed=2 (amended)" in said and "seed=1 (amended)" not in said
