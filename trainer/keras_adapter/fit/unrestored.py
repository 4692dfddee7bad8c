"""What a checkpoint cannot bring back to a `fit`. It keeps digests, so that a resume can say so."""

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from numbers import Number
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from ringleader.trainer.distributed.world import World
from ringleader.trainer.keras_adapter.checks.fingerprint import fingerprint
from ringleader.trainer.keras_adapter.fit.unshared import constants, is_scripts_own, listed
from ringleader.trainer.keras_adapter.lockstep import GlobalBatch
from ringleader.trainer.tracing import stateful_draws

_PLAIN = (Number, str, list, tuple, dict, set, deque, np.ndarray, np.generic, tf.Tensor)
_INEXACT = "so it will not end as an unbroken run would"


class Unrestored:
    def __init__(
        self, world: World, model: keras.Model, callbacks: Sequence[Any], first: GlobalBatch
    ) -> None:
        """Made as `fit` begins, before anything is restored."""
        self._world = world
        self._model = model
        self._callbacks = list(filter(is_scripts_own, callbacks))
        self._first_batch = fingerprint(first.local)
        self._constants = constants(model)
        self._at_start = self._attributes()

    def gather(self, upcoming: GlobalBatch | None) -> dict[str, Any]:
        """A collective. `upcoming` is the next step's batch, inside an epoch."""
        return {"input": self._input(upcoming), "constants": self._constants}

    def after_step(self, gathered: Mapping[str, Any], last: GlobalBatch) -> dict[str, Any]:
        """For a rescue, which knows only this rank's batches."""
        firsts = [[first, None] for first, _ in gathered["input"]]
        return {**gathered, "input": firsts, "last": [self._world.rank, fingerprint(last.local)]}

    def changed_callbacks(self) -> dict[str, Any]:
        changed = {k: x for k, x in self._attributes().items() if x != self._at_start.get(k)}
        return {"callbacks": changed}

    def warnings(
        self,
        saved: Mapping[str, Any],
        last: GlobalBatch | None,
        upcoming: GlobalBatch | None,
        step: tf.Graph | None,
    ) -> Iterator[str]:
        """A collective, for when the input has been brought to where it was."""
        now, before = self._input(upcoming), saved["input"]
        rank, digest = saved.get("last", (None, None))
        differs = rank == self._world.rank and (not last or fingerprint(last.local) != digest)
        if any([*self._world.all_gather(differs), now != before]) and len(now) == len(before):
            yield (
                f"the resumed fit gets other batches than before, {_INEXACT}, and an interrupted "
                "epoch may repeat and omit examples; give every shuffle its own seed, and draw "
                "with stateless functions or in the model, not from Python's or NumPy's generator"
            )
        if step is not None and stateful_draws(step):
            yield (
                f"{self._model.name} draws with tf.random, whose state no checkpoint holds, "
                f"{_INEXACT}; use keras.random"
            )
        if names := [k for k, x in saved["constants"].items() if self._constants.get(k, x) != x]:
            yield (
                f"{listed(names)} is no weight and has changed since the checkpoint, whose weights "
                "were trained with the old one; draw it with a seed, or keep it with add_weight"
            )
        present, kinds = self._attributes(), {type(each).__name__ for each in self._callbacks}
        lost = [key for key, digest in saved["callbacks"].items() if present.get(key) != digest]
        if names := [key for key in lost if key.partition(".")[0] in kinds]:
            yield (
                f"a resume does not restore {', '.join(names)}; if training depends on that, "
                "derive it from the epoch or optimizer.iterations, or keep it in a model's weight"
            )

    def _input(self, upcoming: GlobalBatch | None) -> list[list[int | None]]:
        own = [self._first_batch, fingerprint(upcoming.local) if upcoming else None]
        return self._world.all_gather(own)

    def _attributes(self) -> dict[str, int]:
        return {
            f"{type(callback).__name__}.{name}": fingerprint(value)
            for callback in self._callbacks
            for name, value in vars(callback).items()
            if isinstance(value, _PLAIN) and name != "params"
        }
