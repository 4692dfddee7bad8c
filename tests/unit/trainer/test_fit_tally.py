"""Which steps of a script's `fit` a scaling study times, on a clock that the test sets."""

import pytest

from ringleader.trainer.keras_adapter.fit.tally import Tally
from ringleader.trainer.keras_adapter.lockstep import GlobalBatch


def tally_of(epoch, warmup, wanted):
    """An example takes 1 s, a new shape 1,000 s more, and the end of an epoch 100 s."""
    tally, now, seen = Tally(warmup, wanted), 0.0, set()
    while True:
        tally.resume(now)
        for size in epoch:
            now += size + 1000 * (size not in seen)
            tally.add(GlobalBatch(None, size, [size], size / 4, size not in seen), now)
            seen.add(size)
            if tally.is_full:
                return tally
        tally.end_epoch()
        now += 100


@pytest.mark.parametrize("epoch", [[8], [8, 3], [8, 8, 8, 8, 1]])
def test_epoch_ends_compilation_and_short_batches_leave_the_throughput_true(epoch):
    tally = tally_of(epoch, warmup=1, wanted=11)
    timed = tally.timed()
    assert (tally.batch_size, tally.epoch_examples, timed.steps) == (8, sum(epoch), 11)
    assert timed.per_step == pytest.approx({"step": 8, "input": 2})
    assert not tally.new_shapes


def test_batches_of_changing_size_count_by_their_mean():
    tally = tally_of([2, 4, 6, 8], warmup=4, wanted=8)
    assert (tally.batch_size, tally.own_batch) == (5, None)
    assert tally.timed().per_step["step"] == pytest.approx(5)


def test_new_shapes_that_keep_coming_are_timed_in_the_end_and_counted():
    tally = tally_of(range(1, 1000), warmup=2, wanted=5)
    assert (tally.made, tally.new_shapes, tally.epoch_examples) == (12, 5, None)


def test_the_gpus_span_holds_no_compilation():
    began, ended = tally_of([8, 8, 3, 8, 8, 8], warmup=1, wanted=4).timed().span
    assert ended - began == 24
