import numpy as np

from ringleader.trainer import Data
from ringleader.trainer.data.feed import Feed
from ringleader.trainer.tracking.input_wait import CoreTime, InputWait


def after(waits, idle=0.0):
    """Steps of 0.1 s of work, each after its wait."""
    seconds = 0.0
    meter = InputWait(lambda: CoreTime(2, 2 * seconds * idle, 2 * seconds))
    for waited in waits:
        seconds += 0.1 + waited
        meter.step(seconds, waited)
    return meter


def test_a_tenth_is_the_limit_and_the_warning_comes_once():
    assert after([0.011] * 100).reading() is None
    meter = after([0.012] * 100)
    [warning] = meter.warnings([meter.reading()])
    assert warning.startswith("the run waits for input 11% of the time, with a rank's 2 cores 100%")
    assert "resources.cpus_per_rank" in warning
    assert not list(meter.warnings([meter.reading()]))


def test_start_up_one_stall_and_a_short_run_do_not_count():
    assert after([30, 9, 9] + [0] * 100).reading() is None
    assert after([0] * 50 + [20] + [0] * 50).reading() is None
    assert after([0.1] * 20).reading() is None


def test_idle_cores_point_to_the_storage_of_the_rank_that_waits():
    [warning] = InputWait().warnings([None, after([0.1] * 100, idle=0.7).reading()])
    assert warning.startswith("rank 1 waits for input 50% of the time, with a rank's 2 cores 30%")
    assert "resources.stage" in warning and "workers=" in warning


def test_copying_rows_of_arrays_is_no_wait_that_the_advice_could_shorten():
    rows, meter = Data.from_arrays(np.arange(4)), after([0.1] * 100)
    for data, warns in ((rows, False), (rows.map(lambda x, _: x + 1), True)):
        meter.avoidable = not Feed(data, "train", 0, True).only_copies
        assert bool(meter.reading()) == warns
