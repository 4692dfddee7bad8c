"""Under tf_keras, Horovod's recipes train one model, and the one that NumPy does."""

import json

import numpy as np
import pytest

from tests.rigs.product import FIXTURES, ringleader

X = np.random.default_rng(0).normal(size=(2, 16, 3)).astype("float32")  # by rank
STEPS = 8  # two epochs
RECIPES = {
    "plain": {},
    "loaded": {},
    "loaded_keras": {"decay": 0},
    "loaded_savedmodel": {"decay": 0},
    "taped": {},
    "summed": {"rate": lambda step: 0.1},
    "accumulated": {"passes": 2},
    "overflowing": {"skipped": (1, 5)},
    "halved": {"rate": lambda step: 0.05 * 0.5 ** (step // 4)},
    # From half the rate to the whole in one epoch (Goyal et al., 2017).
    "warmed_up": {"rate": lambda step: 0.05 * (1 + min((step + 1) / 4, 1)) / 2},
}


def by_hand(rate=lambda step: 0.05, passes=1, skipped=(), decay=0.9):
    """SGD whose momentum holds gradients alone, which is what the momentum correction restores."""
    weights, momentum = np.zeros(3), np.zeros(3)
    for step in sorted(set(range(0, STEPS, passes)) - set(skipped)):
        x = X[:, step % 4 * 4 :][:, : 4 * passes].reshape(-1, 3)
        momentum = decay * momentum + 2 * x.T @ (x @ weights - x.sum(axis=1)) / len(x)
        weights = weights - rate(step) * momentum
    return weights


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("keras-2")
    np.save(folder / "x.npy", X)
    script, legacy = FIXTURES / "horovod" / "keras_2.py", {"TF_USE_LEGACY_KERAS": "1"}
    ringleader("run", "-n", 2, "python", script, folder, cwd=folder, env=legacy).expect(0)
    return [json.loads((folder / f"rank-{rank}.json").read_text()) for rank in range(2)]


@pytest.mark.parametrize("model", ["Sequential", "OwnStep"])
@pytest.mark.parametrize("optimizer", ["new", "legacy"])
@pytest.mark.parametrize("recipe", RECIPES)
def test_replicas_stay_equal_and_right(ranks, recipe, optimizer, model):
    first, second = (results[f"{recipe} {optimizer} {model}"] for results in ranks)
    assert isinstance(first, list), first
    assert first == second
    np.testing.assert_allclose(first, by_hand(**RECIPES[recipe]), atol=1e-5)


def test_replicas_that_differ_are_named(ranks):
    (warning,) = ranks[0]["warnings"]["forgotten_broadcast"]
    assert "body/kernel differs between ranks 0 and 1" in warning


@pytest.mark.parametrize("case", ["statistics_and_local_variables", "broadcast_after_many_steps"])
def test_what_may_differ_between_ranks_raises_no_alarm(ranks, case):
    assert ranks[0]["warnings"][case] == []
