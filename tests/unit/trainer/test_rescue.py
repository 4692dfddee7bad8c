"""The parts of a rescue that need no ranks, and the interval of `checkpoint.every: auto`."""

import json
import math
from fractions import Fraction
from types import SimpleNamespace

import pytest

from ringleader.cluster.run.folder import RunFolder
from ringleader.cluster.run.records import Manifest
from ringleader.cluster.run.rescue import RescueBoard
from ringleader.configs.schema import CheckpointSettings
from ringleader.trainer.checkpoint.manager import CheckpointManager, StartingPoint
from ringleader.trainer.control.progress import TrainingProgress
from ringleader.trainer.tracking.recent_rows import Entry, RecentRows, missing_rows
from tests.rigs.numpy_training import NumpyState


@pytest.mark.parametrize(
    ("pause", "saves"), [(0.1, [60, 120, 180]), (2, [60, 260, 460]), (30, [60, 660, 1260])]
)
def test_auto_spends_a_hundredth_on_saves_but_saves_every_one_to_ten_minutes(pause, saves):
    progress, found = TrainingProgress(0, 0, 0.0, Fraction), []
    slowest_rank = SimpleNamespace(highest=lambda own: max(own, round(pause * 1000)))
    start = StartingPoint(Manifest(step=0, position=0, elapsed=0))
    manager = CheckpointManager(
        CheckpointSettings(), slowest_rank, NumpyState(), None, progress, start
    )
    for progress.seconds in range(1300):
        if manager.due:
            found.append(progress.seconds)
            manager.note_pause(0.001)
    assert found[:3] == saves


def test_a_score_that_is_not_finite_comes_back_from_a_manifest_as_a_number(tmp_path):
    rows = RecentRows()
    rows.append(Entry("train", {"step": 4}, {"loss": math.inf}, False))
    text = Manifest(step=4, position=0, elapsed=0, values=rows.state(4)).model_dump_json()
    (entry,) = missing_rows(RunFolder(tmp_path), json.loads(text)["values"])
    assert entry.scores == {"loss": math.inf}


@pytest.fixture
def board(tmp_path):
    return RescueBoard(tmp_path / "launches" / "one" / "rescue")


def test_one_rank_has_the_turn_until_it_drops_out(board):
    seen = board.read()
    assert [board.take_turn(rank, seen) for rank in (3, 1)] == [True, False]
    board.drop_out(2)
    assert board.read().under_way
    board.drop_out(3, "no room")
    assert not board.read().under_way
    assert board.take_turn(1, board.read())


def test_three_failed_turns_end_it_and_the_first_reason_is_told(board):
    board.raise_alarm()
    over = []
    for rank in range(3):
        board.take_turn(rank, board.read())
        board.drop_out(rank, f"reason {rank}")
        over.append(board.read().is_over(ranks=8))
    assert over == [False, False, True]
    assert "(reason 0)" in board.result()


def test_waiting_is_bounded_though_a_rank_keeps_its_turn(board):
    board.raise_alarm()
    board.take_turn(0, board.read())
    board.wait(ranks=2, seconds=0.1)
    assert "(it took too long)" in board.result()


def test_a_run_folder_that_is_gone_is_not_made_again(tmp_path):
    assert not RescueBoard(tmp_path / "run/logs/launches/one/rescue").raise_alarm()
    assert not list(tmp_path.iterdir())
