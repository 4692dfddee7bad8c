"""Between a run's mathematics, its config and the overrides that lead from one to another."""

import itertools
import json

import pytest

from ringleader.configs.amendable import as_overrides, obstacles, with_mathematics
from ringleader.configs.identity import difference, mathematics
from ringleader.configs.loader import load, resolved_text
from tests.rigs.product import write_config

SGD = {"name": "sgd", "lr": 0.1, "momentum": 0.9}
TRAINS = [
    {},
    {"batch_size": 8, "clip_norm": 1, "weight_decay": 1e-5, "no_decay": ["bias", "*norm*"]},
    {"optimizer": SGD | {"lr": 1e-3}},
    {"schedule": {"name": "cosine", "span": "2.5 epochs", "floor": 1e-6, "warmup": 10}},
    {"schedule": {"name": "linear", "span": "2.5 epochs", "reference_batch_size": 4}},
    {"schedule": {"name": "linear", "span": 100, "floor": 0.01}},
    {"schedule": {"name": "multistep", "at": [10, "1 epoch"], "factor": 0.1}},
    {"schedule": {"name": "plateau", "factor": 0.5, "patience": 2}},
    {"objectives": {"critic": {"schedule": {}}}},
    {"objectives": {"critic": {"schedule": {"name": "cosine", "span": 9}, "clip_norm": 2}}},
    {"objectives": {"critic": {"optimizer": SGD | {"lr": 0.5}}}},
]


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """Each as a run folder has it."""
    folder, paths = tmp_path_factory.mktemp("configs"), []
    for number, train in enumerate(TRAINS):
        config = load(write_config(folder, train={"optimizer": SGD} | train)).config
        paths.append(folder / f"{number}.yaml")
        paths[-1].write_text(resolved_text(config))
    return [(path, load(path).config) for path in paths]


def test_any_amendable_config_is_reached_from_any_other(saved):
    for (path, one), (_, other) in itertools.permutations(saved, 2):
        was, now = mathematics(one), json.loads(json.dumps(mathematics(other)))
        assert not obstacles(was, now)
        assert with_mathematics(one, now) == other
        assert mathematics(load(path, as_overrides(was, now)).config) == now


@pytest.mark.parametrize(
    ("override", "key"),
    [
        ("seed=1", "seed"),
        ("params.train=5", "params.train"),
        ("train.optimizer.momentum=0.5", "train.optimizer.momentum"),
        ("train.optimizer.name=adam", "train.optimizer.name"),
        ("train.moving_average=0.9", "train.moving_average"),
        ("train.freeze={model: 5}", "train.freeze.model"),
        ("train.objectives.critic.every=2", "train.objectives.critic.every"),
        # That would be Adam, in place of train's SGD.
        ("train.objectives.critic.optimizer.lr=0.5", "train.objectives.critic.optimizer"),
    ],
)
def test_what_has_state_or_decides_the_data_is_an_obstacle(saved, override, key):
    path, config = saved[0]
    assert key in obstacles(mathematics(config), mathematics(load(path, [override]).config))


def test_a_value_that_is_the_default_is_shown_as_a_value(saved):
    lines = difference(*(mathematics(saved[n][1]) for n in (0, 2)))
    assert lines == ["train.optimizer.lr: was 0.1, now 0.001"]
