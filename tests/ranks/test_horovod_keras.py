"""Horovod scripts written for Keras 2 train one shared model on the Horovod that setup builds."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from ringleader.launcher.setup import installed
from ringleader.launcher.starters import line, mpi

FIXTURES = Path(__file__).parents[1] / "fixtures" / "horovod"
WITH_REFERENCE = [
    "keras_recipe",
    "resumed",
    "tape_recipe",
    "clipped",
    "overflow_on_one_rank",
    "accumulated",
    "scheduled_momentum",
]
DRIFTING = {
    "forgotten_broadcast": "broadcast the model's and the optimizer's variables",
    "rate_by_rank": "the learning rate",
    "unwrapped": "wrap every optimizer or tape",
    "unwrapped_eagerly": "wrap every optimizer or tape",
}
SOUND = [
    "statistics_and_local_variables",
    "broadcast_after_many_steps",
    "local_sources",
    "joined_early",
]


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder = tmp_path_factory.mktemp("recipes")
    ranks = line.on_this_host(mpi.find_mpirun(), 2).words()
    # A rank that waits would otherwise take a whole core from the one that it waits for.
    env = os.environ | {"OMPI_MCA_mpi_yield_when_idle": "1"}
    for starter, script in ((ranks, "recipes.py"), ([], "reference.py")):
        # `timeout` sends SIGTERM, on which mpirun ends ranks that wait for each other.
        command = ["timeout", "300", *starter, sys.executable, FIXTURES / script, folder]
        done = subprocess.run(command, env=env, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stdout + done.stderr
    return {file.stem: json.loads(file.read_text()) for file in folder.glob("*.json")}


def numbers(results, who, recipe):
    outcome = results[who][recipe]
    assert isinstance(outcome, list), outcome
    return outcome


@pytest.mark.parametrize("recipe", [*WITH_REFERENCE, "built_by_fit"])
def test_differently_seeded_ranks_end_identical(results, recipe):
    assert numbers(results, "rank-0", recipe) == numbers(results, "rank-1", recipe)


@pytest.mark.parametrize("recipe", WITH_REFERENCE)
def test_two_ranks_compute_what_one_process_does(results, recipe):
    expected = numbers(results, "reference", recipe)
    np.testing.assert_allclose(numbers(results, "rank-0", recipe), expected, rtol=0, atol=1e-5)


@pytest.mark.parametrize("case", DRIFTING)
def test_replicas_that_differ_are_named_with_the_likely_cause(results, case):
    (warning,) = results["rank-0"]["warnings"][case]
    assert "body/kernel differs between ranks 0 and 1" in warning
    assert DRIFTING[case] in warning
    assert results["rank-1"]["warnings"][case] == []


@pytest.mark.parametrize("case", SOUND)
def test_what_may_differ_between_ranks_raises_no_alarm(results, case):
    assert results["rank-0"]["warnings"][case] == []


def test_a_saved_model_loads_without_horovod(results):
    assert results["reference"]["saved_optimizer"]


@pytest.mark.parametrize("recipe", ["compiled_by_xla", "sync_batch_norm"])
def test_what_cannot_work_fails_and_names_the_way_out(results, recipe):
    assert "ringleader.trainer.distribute" in results["rank-0"][recipe]


def test_our_build_is_not_taken_for_a_faulty_one():
    assert installed.has_silent_keras_fault() is False
