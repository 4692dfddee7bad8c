"""The parts of a training run, each by itself, with a clock that the test moves."""

import math
from fractions import Fraction
from types import SimpleNamespace

from ringleader.cluster.guard.heartbeat import Heartbeat
from ringleader.cluster.protocol import Exit
from ringleader.cluster.run.folder import RunFolder
from ringleader.cluster.run.records import AttemptRecord, Manifest, RunRecord
from ringleader.configs.loader import load
from ringleader.configs.schema import CheckpointSettings, Validate
from ringleader.configs.units import Duration
from ringleader.trainer.checkpoint.manager import CheckpointManager, StartingPoint
from ringleader.trainer.control.early_stopping import EarlyStopping
from ringleader.trainer.control.periodic import ActionSchedule, PeriodicAction
from ringleader.trainer.control.progress import TrainingProgress
from ringleader.trainer.control.stopping import StopVote
from ringleader.trainer.tracking.console import ConsoleTracker
from ringleader.trainer.tracking.run_record import RunRecorder
from ringleader.trainer.tracking.stragglers import Stragglers
from ringleader.trainer.tracking.timing import Speedometer, Throughput
from ringleader.trainer.tracking.writers import Writers
from tests.rigs.numpy_training import NumpyState


def at(step):
    """An epoch is two and a half steps."""
    return TrainingProgress(step, 4 * step, 0.0, lambda steps: Fraction(2 * steps, 5))


def test_actions_come_due_by_steps_epochs_and_seconds_and_at_both_ends():
    actions = [
        PeriodicAction("steps", Duration.parse(4), at_end=True),
        PeriodicAction("epochs", Duration.parse("1 epoch"), at_end=True),
        PeriodicAction("seconds", Duration.parse("10 s")),
        PeriodicAction("first", after_first_step=True),
    ]
    progress, done = at(0), {action.name: [] for action in actions}
    schedule = ActionSchedule(actions, progress, {})
    for step in range(11):
        progress.step, progress.seconds = step, 3.0 * step
        for action in schedule.due(finished=step == 10):
            done[action.name].append(step)
            schedule.did(action)
    assert done == {
        "steps": [4, 8, 10],
        "epochs": [3, 5, 8, 10],
        "seconds": [4, 7, 10],
        "first": [1],
    }
    assert not schedule.due(finished=True)


def test_a_schedule_takes_up_what_was_left_undone_and_nothing_else():
    log, validate = (PeriodicAction(name, Duration.parse(4), at_end=True) for name in ("log", "v"))
    saved = {"due": ["v", "no longer wanted"], "done": {"log": 8, "v": 4}}
    schedule = ActionSchedule([log, validate], at(8), saved)
    assert schedule.state(finished=True) == {"due": ["v"], "done": {"log": 8, "v": 4}}
    baseline = PeriodicAction("v", after_warm_start=True)
    assert ActionSchedule([log, baseline], at(8), {}, warm_started=True).due(False) == [baseline]


def test_a_stop_on_purpose_outranks_an_interruption_on_every_rank():
    worlds = [SimpleNamespace(heartbeat=Heartbeat()) for _ in range(3)]
    votes = [StopVote(world) for world in worlds]

    def step():
        summed = [sum(column) for column in zip(*(vote.ballot() for vote in votes), strict=True)]
        for vote in votes:
            vote.count(summed)
        return {vote.how if vote.agreed else None for vote in votes}

    assert step() == {None}
    worlds[2].heartbeat.ask_to_stop(Exit.INTERRUPTED, "SIGTERM")
    assert step() == {Exit.INTERRUPTED}
    worlds[1].heartbeat.ask_to_stop(Exit.STOPPED, "Ctrl-C")
    assert step() == {Exit.STOPPED}


def test_a_rank_votes_to_stop_from_its_deadline_on():
    vote = StopVote(SimpleNamespace(heartbeat=Heartbeat()), 100, iter([99.9, 100]).__next__)
    ballots = [vote.check_deadline() or vote.ballot() for _ in range(2)]
    assert ballots == [[0, 0], [1, 0]]


def test_patience_counts_ties_and_nans_and_a_step_scored_again_once():
    rule = Validate(metric="score", mode="max", patience=3)
    early = EarlyStopping(rule, {"scores": [(1, {"score": 5})]})
    scores = [(2, 7), (3, 7), (3, 7), (4, math.nan), (5, 6)]
    found = [(early.add(step, {"score": x}), early.triggered) for step, x in scores]
    assert found == [(0, False), (1, False), (1, False), (None, False), (2, True)]


def test_a_step_that_is_saved_again_stays_permanent_and_the_next_is_not():
    written, progress = [], at(0)
    store = SimpleNamespace(copy=lambda state: None, write=lambda x, others: written.append(x))
    world = SimpleNamespace(gather=lambda value: [value])
    start = StartingPoint(Manifest(step=0, position=0, elapsed=0))
    settings = CheckpointSettings(every=3, keep_every=4, keep_best=1)
    manager = CheckpointManager(settings, world, NumpyState(), store, progress, start)
    for progress.step in range(1, 7):
        if manager.due:
            manager.save({})
        if progress.step in (4, 5):  # the best, and then the second best
            manager.note_scores({"loss": progress.step}, place=progress.step - 4)
        if manager.due:
            manager.save({})
    found = [(x.step, x.permanent, x.scores) for x in written]
    assert found == [(3, False, {}), (4, True, {}), (4, True, {"loss": 4}), (6, False, {})]


def test_throughput_leaves_out_the_first_step_and_pauses():
    now = [50.0]
    meter = Speedometer(1000.0, lambda: now[0])
    meter.advance(11, 110, 10)
    assert meter.throughput() is None
    now[0] += 2
    meter.advance(12, 120, 10)
    assert meter.throughput()[:2] == (5, 5)
    with meter.stopwatch.paused("saving"):
        now[0] += 60
    now[0] += 0.5
    meter.advance(13, 130, 10)
    assert meter.throughput() == (20, 8, {"training": 2.5, "saving": 60}, {})


def test_a_straggler_is_named_once_after_three_slow_windows_in_a_row():
    stragglers = Stragglers(["a", "b", "c"])
    found = [list(stragglers.warnings([0.1, x, 0.1])) for x in (0.3, 0.1, 0.3, 0.3, 0.3, 0.3)]
    assert list(map(len, found)) == [0, 0, 0, 0, 1, 0]
    assert found[4][0].startswith("rank 1 on b is a straggler: it takes 300 ms")


def test_the_console_tells_the_time_left_from_this_attempts_own_pace(capsys):
    now = [10.0]
    console = ConsoleTracker(lambda: now[0])
    console.progress(51, 0.5)
    now[0] += 30
    console.progress(76, 0.75)
    console.throughput(76, Throughput(1234, 1, {}))
    console.log("train", {"step": 76, "epoch": 1.5}, {"loss": 0.25}, False)
    line = "step 76  epoch 1.50  loss 0.25  1,234 examples/s  ETA 30 seconds\n"
    assert capsys.readouterr().out == line


def test_the_run_record_is_refreshed_every_ten_seconds(tmp_path):
    now, folder, run = [0.0], RunFolder.at(tmp_path), RunRecord(mathematics={})
    recorder = RunRecorder(folder, load("quickstart").config, run, Writers(), lambda: now[0])
    facts = {"world_size": 1, "hosts": ["a"], "threads": 1, "directory": "."}
    recorder.begin(AttemptRecord(launch="x", started=0, updated=0, **facts), resumed=False)
    on_disk = []
    for step in range(1, 7):
        now[0] += 4
        recorder.progress(step, 0.0)
        on_disk.append(RunRecord.read(folder.record).attempts[0].step)
    assert on_disk == [0, 0, 3, 3, 3, 6]
