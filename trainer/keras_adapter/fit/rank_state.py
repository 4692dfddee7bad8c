"""What each rank of a `fit` has for itself: its seeds, metrics and recurrent states."""

from collections.abc import Mapping, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from ringleader.trainer.checkpoint.naming import Inventory
from ringleader.trainer.compat.keras_internals import raw
from ringleader.trainer.distributed.world import World
from ringleader.trainer.keras_adapter.fit import metrics, recurrent
from ringleader.trainer.keras_adapter.replication import recurrent_states
from ringleader.trainer.step.seeds import Generators

# The keys of a rank's values begin with these.
SEEDS, METRICS, RECURRENT, LOGS = "seeds/", "metrics/", "recurrent/", "logs/"


def rank_variables(model: keras.Model) -> dict[str, tf.Variable]:
    objects = {"model": model}
    kinds: dict[str, Any] = {
        SEEDS: enumerate(Generators(Inventory.of(objects)).states),
        METRICS: enumerate(metrics.metric_variables(model)),
        RECURRENT: recurrent_states(objects).items(),
    }
    return {f"{kind}{key}": raw(x) for kind, items in kinds.items() for key, x in items}


def part(own: Mapping[str, np.ndarray], kind: str) -> dict[str, np.ndarray]:
    return {key.removeprefix(kind): x for key, x in own.items() if key.startswith(kind)}


class RankState:
    def __init__(self, world: World, model: keras.Model) -> None:
        self.generators = Generators(Inventory.of({"model": model}))
        self._world, self._model = world, model

    def read(self) -> dict[str, np.ndarray]:
        return {key: np.asarray(x.numpy()) for key, x in rank_variables(self._model).items()}

    def describe(
        self, by_rank: Sequence[Mapping[str, np.ndarray]], with_metrics: bool
    ) -> dict[str, Any]:
        """Every rank's values in JSON's types. The joined metrics serve another number of ranks."""
        each = [_in_order(own, METRICS) if with_metrics else [] for own in by_rank]
        each = [[x.astype(np.float64).reshape(-1) for x in own] for own in each]
        joined = metrics.join_metrics(self._model, each) if with_metrics else []
        return {
            "seeds": [[x.tolist() for x in _in_order(own, SEEDS)] for own in by_rank],
            "recurrent": recurrent.as_text([part(own, RECURRENT) for own in by_rank]),
            "metrics": [total.tolist() for total in joined],
            "metrics_by_rank": [[x.tolist() for x in own] for own in each],
        }

    def restore_seeds(self, saved: Mapping[str, Any]) -> None:
        if len(saved["seeds"]) == self._world.size:
            self.generators.assign(saved["seeds"][self._world.rank])

    def restore_metrics(self, saved: Mapping[str, Any]) -> None:
        by_rank = saved.get("metrics_by_rank", ())
        if len(by_rank) == self._world.size and metrics.has_sizes(self._model, saved["metrics"]):
            own = by_rank[self._world.rank]
            metrics.assign_metrics(self._model, [np.array(x, np.float64) for x in own])
        else:
            metrics.split_metrics(self._world, self._model, saved["metrics"])


def _in_order(own: Mapping[str, np.ndarray], kind: str) -> list[np.ndarray]:
    numbered = part(own, kind)
    return [numbered[key] for key in sorted(numbered, key=int)]
