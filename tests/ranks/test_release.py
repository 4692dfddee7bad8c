"""A Keras script's run that a release began is finished by this code."""

import json

import pytest

from tests.rigs.product import Run, assert_close, ringleader
from tests.rigs.release import RELEASES, unpack


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
def test_a_drop_in_run_goes_on_in_mid_epoch_to_the_releases_own_weights(release, tmp_path):
    run = Run(unpack(release, tmp_path) / "runs" / "drop-in")
    assert (run.status()["state"], run.status()["step"]) == ("stopped", 8)
    ringleader("resume", run).expect(0)
    assert [attempt["first_step"] for attempt in run.record()["attempts"]] == [0, 8]
    assert [row["step"] for row in run.rows("validation")] == [6, 12, 18]
    assert_close(run.tensors(), json.loads((release / "drop-in-unbroken.json").read_text()), 1e-4)
