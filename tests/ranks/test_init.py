"""A newcomer's first two commands."""

import re
import shlex

from tests.rigs.product import RINGLEADER, Run, ringleader
from tests.rigs.terminal import on_a_terminal


def test_what_init_writes_learns_under_a_bar_without_colour(tmp_path):
    advice = ringleader("init", "my model", cwd=tmp_path).expect(0).stdout
    words = shlex.split(advice.rpartition("ringleader ")[2])
    shorter = "train.length=2 epochs"
    code, drawn = on_a_terminal(RINGLEADER, *words, shorter, cwd=tmp_path, env={"NO_COLOR": "1"})
    assert code == 0, drawn
    (run,) = map(Run, tmp_path.glob("runs/my-model-*"))
    assert run.rows("test")[-1]["accuracy"] > 0.8  # chance is a third
    assert "━" in drawn
    assert not re.search(r"\x1b\[(\d+;)*[39]\d", drawn)
