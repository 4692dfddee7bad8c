"""The trial that decides train.xla: auto on a GPU, made here on the CPU."""

from types import SimpleNamespace

import numpy as np
import pytest

from ringleader.cluster.guard.pulse import Pulse
from ringleader.configs.loader import load
from ringleader.trainer.model import Model
from ringleader.trainer.step.tactics import xla_wins
from tests.rigs.product import write_config

ALONE = SimpleNamespace(pulse=Pulse(), all_gather=lambda value: [value])


@pytest.mark.parametrize(
    ("task", "timed", "compiles"),
    [("tasks.py:Noisy", True, False), ("optimisation.py:Normalised", False, True)],
)
def test_the_trial_finds_what_compiles_and_leaves_the_state_alone(tmp_path, task, timed, compiles):
    model = Model(load(write_config(tmp_path, task, train={"batch_size": 8})), 0, 1, 1)
    before = {key: variable.numpy() for key, variable in model.state.variables.items()}
    warnings = []
    assert xla_wins(model, ALONE, 8, timed, warnings.append) == compiles
    assert any("XLA cannot compile" in text for text in warnings) != compiles
    assert any("moving_mean" in key for key in before)
    for key, value in before.items():
        np.testing.assert_array_equal(model.state.variables[key].numpy(), value, key)
