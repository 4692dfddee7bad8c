"""The benchmarks' own parts. No benchmark is run."""

import numpy as np

from benchmarks.__main__ import failing
from benchmarks.step_cost import unready
from tests.unit.trainer import test_first_step


def test_a_failing_benchmark_is_named_and_the_others_run(tmp_path, monkeypatch, capfd):
    (tmp_path / "broken.py").write_text("def main(rounds):\n    raise SystemExit('no figure')\n")
    (tmp_path / "sound.py").write_text("def main(rounds):\n    print(rounds, 'rounds')\n")
    monkeypatch.chdir(tmp_path)
    assert failing(["broken", "sound"], 5) == ["broken"]
    assert capfd.readouterr() == ("5 rounds\n", "no figure\n")


def test_the_step_that_is_not_ready_for_a_rescue_does_less_and_trains_alike(tmp_path, monkeypatch):
    def make_bare_step(*arguments):
        unready(step := make_step(*arguments))
        return step

    make_step = test_first_step.make_step
    ready, ready_step = test_first_step.first_steps(tmp_path, 2, False)
    monkeypatch.setattr(test_first_step, "make_step", make_bare_step)
    bare, bare_step = test_first_step.first_steps(tmp_path, 2, False)
    assert len(bare_step.graph.get_operations()) < len(ready_step.graph.get_operations())
    np.testing.assert_array_equal(bare.task.scales, ready.task.scales)
    assert bare.task.scales[0][0] != 1
