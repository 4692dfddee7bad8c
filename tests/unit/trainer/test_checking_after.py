"""What the check before the queue leaves for later, when the job waits for another run."""

import pytest

from ringleader.cluster.requests import CheckQuestion
from ringleader.configs.errors import UsageError
from ringleader.trainer.checking import check
from tests.rigs.product import write_config


@pytest.mark.parametrize("key", ["init_from", "paths.data"])
def test_only_what_lies_in_an_unfinished_run_is_left_unchecked(tmp_path, key):
    config, earlier = str(write_config(tmp_path)), tmp_path / "pre"

    def checked(path):
        return check(CheckQuestion((config, f"{key}={path}"), 1, unfinished=(earlier,)))

    assert checked(earlier / "result").unchecked[0].startswith(key)
    with pytest.raises(UsageError, match="does not exist"):
        checked(tmp_path / "pretrained")
