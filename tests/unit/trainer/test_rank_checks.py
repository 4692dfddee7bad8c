"""What the ranks conclude from each other's digests, faults and sums."""

import numpy as np
import pytest

from ringleader.cluster.guard.failures import RunFailure
from ringleader.trainer.distributed.checks import check_drift, non_finite_failure
from ringleader.trainer.tracking.means import merge


@pytest.mark.parametrize(
    ("biases", "odd", "usual"), [([7, 8, 8], 0, 1), ([7, 7, 8], 2, 0), ([7, 8], 1, 0)]
)
def test_drift_is_blamed_on_the_minority_and_a_tie_goes_to_rank_0(biases, odd, usual):
    digests = [{"kernel": 1, "bias": bias} for bias in biases]
    check_drift(["kernel"], digests, "")
    with pytest.raises(RunFailure, match=f"rank {odd}'s bias differs from rank {usual}'s") as found:
        check_drift(["kernel", "bias"], digests, "")
    assert (found.value.failure.kind, found.value.failure.rank) == ("drift", odd)


def test_a_value_that_is_not_finite_is_blamed_on_the_first_rank_that_had_one():
    failure = non_finite_failure("the loss", [False, True, True], 4, skipped=False).failure
    assert (failure.cause, failure.rank) == ("the loss is not finite on 2 of 3 ranks", 1)
    overflow = non_finite_failure("the loss", [False, False], 4, skipped=False).failure
    assert "so large that its sum" in overflow.cause


def test_numbers_and_arrays_merge_by_their_counts_in_double_precision():
    first = {"loss": (6.0, 3), "counts": (np.float32([2**24, 1]), 1)}
    second = {"loss": (4.0, 1), "counts": (np.float32([1, 2]), 0)}
    merged = merge([first, second])
    assert (merged["loss"], merged["counts"].tolist()) == (2.5, [2**24 + 1, 3])
