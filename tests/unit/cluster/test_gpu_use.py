"""From a GPU's samples to a run's figures, with scripted clocks."""

import shutil

import pytest

from ringleader.cluster.guard.gpu.tally import GpuTally
from ringleader.cluster.guard.gpu_samples import ENOUGH_SECONDS, Sample
from ringleader.cluster.guard.heartbeat import Heartbeat
from ringleader.cluster.run.ownership import discard_if_unused
from ringleader.cluster.run.records import GpuRecord, RankGpus
from ringleader.cluster.supervision.status import Activity, read_status
from ringleader.launcher.summary import status_text
from tests.rigs.records import Records, timesheet


def gpu(rank=0, **figures):
    return GpuRecord(
        **{"uuid": f"GPU-{rank}", "host": "n0", "ranks": [rank], "of_training": True} | figures
    )


def tally_of(work, of_training=True):
    """`work` is (purpose, seconds, utilisation). As NVML may, a sample lags by a second."""
    tally, booked, ticks, levels = GpuTally(gpu(of_training=of_training)), timesheet(), 0, [0] * 10
    for purpose, seconds, busy in work:
        for left in reversed(range(round(seconds * 10))):
            ticks += 1
            levels.append(busy)
            if not left and purpose:
                booked[purpose] += seconds
            if ticks % 5 == 0:
                tally.add(Sample(ticks / 10, sum(levels[-10:]) / 10), dict(booked))
    return tally.record


@pytest.mark.parametrize("step", [0.1, 0.7, 4.3])
def test_utilisation_is_that_of_the_training_steps(step):
    steps = [("training", step, 0.8)] * round(30 / step)
    work = [(None, 300, 0.0), ("compile", 60, 0.0), *steps, ("scoring", 20, 0.1), *steps]
    work += [("saving", 9, 0.0), *steps, (None, 100, 0.0), *steps, (None, 50, 0.0)]
    record = tally_of(work)
    assert record.utilization == pytest.approx(0.8, abs=0.005) and 100 < record.seconds <= 121


def test_waiting_for_input_counts_and_a_program_is_taken_whole():
    waiting = [("input", 3, 0.0), ("training", 1, 1.0)] * 50
    assert tally_of(waiting).utilization == pytest.approx(0.25, abs=0.01)
    unbooked = [(None, 100, 0.0), (None, 100, 1.0)]
    assert tally_of(unbooked).utilization is None
    assert tally_of(unbooked, of_training=False).utilization == pytest.approx(0.5, abs=0.01)


def test_energy_survives_a_failed_reading_and_a_reset_and_a_still_counter_gives_none():
    tally, still = GpuTally(gpu()), GpuTally(gpu())
    for second, joules in enumerate([5000, 5100, None, 5300, 20, 120]):
        tally.add(Sample(second, joules=joules), timesheet())
        still.add(Sample(second, joules=0), timesheet())
    assert (tally.record.energy_joules, tally.record.watts) == (400, 100)
    assert tally.record.memory_bytes is still.record.energy_joules is None


def test_a_span_has_only_its_own_figures_and_none_that_it_is_too_short_for():
    samples = Heartbeat().gpu
    assert samples.between(0, 1) is None
    for tick in range(1300):  # warm-up until 600 s, which NVML's next period still shows
        at, timed = tick / 2, tick >= 1200
        joules = 50 * min(at, 600) + 400 * max(at - 600, 0)
        samples.add("GPU-1", "H100", Sample(at, 0.9 * (at >= 601), 7 if timed else 9, 80, joules))
    use = samples.between(600, 600 + ENOUGH_SECONDS)
    assert (use.utilization, use.memory_bytes, use.watts) == (pytest.approx(0.9), 7, 400)
    short = samples.between(600, 600.9)
    assert (short.utilization, short.memory_bytes, short.watts) == (None, 7, None)


def launch(records, name, gpus, size=None, **ending):
    for rank, own in enumerate(gpus):
        record = RankGpus(size=size or len(gpus), energy_complete=True, gpus=[own])
        record.write(records.folder.gpu_record(name, rank))
    records.launch(name, steps=(0, 5), **ending)
    return read_status(records.folder, Activity("over"))


def test_energy_adds_up_over_attempts_and_says_when_some_is_missing(tmp_path):
    records, both = Records(tmp_path), [gpu(rank, energy_joules=1.8e6) for rank in (0, 1)]
    launch(records, "a.0", both)
    shutil.rmtree(records.folder.launches)  # an ended launch is read from its summary
    status = launch(records, "b.0", both)
    assert status["gpus"]["utilization"] is None and "utilisation" not in status_text(status)
    assert " 2 kWh" in status_text(status) and "at least" not in status_text(status)
    assert "at least 2.5 kWh" in status_text(launch(records, "c.0", both[:1], size=2, seconds=None))


def test_of_many_gpus_the_least_busy_are_listed_and_only_a_long_idle_is_warned_of(tmp_path):
    gpus = [gpu(rank, utilization=0.9, seconds=90) for rank in range(20)]
    gpus[3] = gpu(3, utilization=0.0, seconds=10)
    gpus[5] = gpu(5, utilization=0.0, seconds=90, of_training=False)
    gpus[17], gpus[18] = gpu(17, utilization=0.15, seconds=90), gpu(18, utilization=0.1, seconds=90)
    found = launch(Records(tmp_path), "a.0", gpus)["gpus"]
    assert found["utilization"] == round((16 * 0.9 + 0.25) * 90 / (19 * 90 + 10), 4)
    listed = {x["ranks"][0] for x in found["devices"]}
    assert len(listed) == 8 and listed > {3, 5, 17, 18}
    assert "rank 18 on n0" in found["warning"] and "2 of the 20 GPUs idle" in found["warning"]


def test_a_refused_jobs_folder_goes_with_its_gpu_records(tmp_path):
    folder = Records(tmp_path / "run").folder
    RankGpus(size=1, gpus=[gpu()]).write(folder.gpu_record("a.0", 0))
    assert discard_if_unused(folder)


def test_a_large_score_is_shown_without_an_exponent(tmp_path):
    status = launch(Records(tmp_path), "a.0", [])
    status["metrics"] = {"train": {"step": 5, "loss": 0.123456, "tokens_per_second": 84461.7}}
    assert status["gpus"] is None
    assert "loss 0.1235, tokens_per_second 84,462" in status_text(status)
