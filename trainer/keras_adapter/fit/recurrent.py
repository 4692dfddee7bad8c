"""The states of stateful recurrent layers in a checkpoint. Each rank has those of its own rows."""

import base64
from collections.abc import Mapping, Sequence

import keras
import numpy as np

from ringleader.trainer.checkpoint.snapshot import MODEL
from ringleader.trainer.checkpoint.state import State
from ringleader.trainer.distributed.world import World
from ringleader.trainer.keras_adapter.replication import recurrent_states

# For each rank but the first, its states' bytes as text.
Saved = Sequence[Mapping[str, str]]


def as_text(by_rank: Sequence[Mapping[str, np.ndarray]]) -> Saved | None:
    if not by_rank[0]:
        return None
    return [
        {key: base64.b64encode(x.tobytes()).decode() for key, x in own.items()}
        for own in by_rank[1:]
    ]


class RecurrentStates:
    def __init__(self, world: World, model: keras.Model, state: State) -> None:
        """Rank 0's are added to `state`, and so are saved as tensors."""
        self._world = world
        self._variables = recurrent_states({"model": model})
        for key, variable in self._variables.items():
            state.add(MODEL + key, variable, replicated=False)

    def restore(self, saved: Saved | None) -> str | None:
        """Every rank has loaded rank 0's. Returns a warning, if it cannot have its own."""
        rank, others = self._world.rank, saved or ()
        fits = len(others) + 1 == self._world.size
        for key, variable in self._variables.items() if rank or not fits else ():
            value = np.zeros_like(variable.numpy())
            if fits:
                value = np.frombuffer(base64.b64decode(others[rank - 1][key]), value.dtype)
            variable.assign(value.reshape(variable.shape))
        if fits or not self._variables:
            return None
        return (
            "the stateful recurrent layers start from zero, because the checkpoint does not hold "
            f"the states of {self._world.size} ranks"
        )
