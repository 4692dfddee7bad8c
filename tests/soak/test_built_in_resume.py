"""Every small config, ended early and continued, reaches the state of an unbroken run."""

import pytest

from tests.rigs.product import assert_close
from tests.rigs.series import Series
from tests.rigs.shipped import SMALL, add_briefly

BREAK, STEPS = 3, 7


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    series = Series(tmp_path_factory.mktemp("built-in"), ranks=2)
    for name in SMALL:
        add_briefly(series, f"{name}-unbroken", name, STEPS)
        add_briefly(series, f"{name}-broken", name, BREAK)
        add_briefly(series, f"{name}-broken", name, STEPS)
    return series.run()


@pytest.mark.parametrize("name", SMALL)
def test_a_resume_ends_on_the_unbroken_weights(runs, name):
    broken, unbroken = runs[f"{name}-broken"], runs[f"{name}-unbroken"]
    assert [attempt["first_step"] for attempt in broken.record()["attempts"]] == [0, BREAK]
    assert broken.steps()[-1] == unbroken.steps()[-1] == STEPS
    for part in ("model/", "optimizer/"):
        assert_close(broken.tensors(part), unbroken.tensors(part), tolerance=0)
