"""What a training step does so that every rank could save it.

It ends with a snapshot. And beside its logs it sends what differs by rank: each rank's seeds,
metrics, recurrent states and logs, and rank 0's batch-norm statistics, which are the model's.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from ringleader.trainer.keras_adapter.fit.rank_state import LOGS, rank_variables
from ringleader.trainer.keras_adapter.fit.rescue.packing import Arrays, Packing, blank
from ringleader.trainer.keras_adapter.fit.rescue.snapshot import ModelSnapshot, Taken
from ringleader.trainer.keras_adapter.replication import state_of
from ringleader.trainer.keras_adapter.session import Session
from ringleader.trainer.step import graphs
from ringleader.trainer.tracing import operation_types

# More than this would slow the exchange: the larger of a size and a share of the weights' number.
_FREE_NUMBERS, _FREE_SHARE = 1 << 17, 0.02
_SPARSE = ("ResourceGather", "ResourceScatter", "ResourceSparse")


class Kept(NamedTuple):
    snapshot: Taken
    arrived: np.ndarray  # see `FitCommit.unpack`


class FitCommit:
    def __init__(self, session: Session, model: keras.Model) -> None:
        self.obstacle: str | None = None  # why this rank cannot save a step
        self._session, self._world, self._model = session, session.world, model
        self._own: Packing | None = None
        self._of_rank_0 = Packing({})
        self._changed: set[str] = set()  # the unreplicated variables that a step assigns to

    @cached_property
    def snapshot(self) -> ModelSnapshot:
        """Only once the model and its optimizers are built."""
        return ModelSnapshot(state_of({"model": self._model}).variables)

    def run(self, step: Callable[[], Any], xla: bool) -> tuple[Any, Taken]:
        """The step's result, and the snapshot after it.

        With `xla`, the step is compiled whole, and so has no place at which to drop a snapshot.
        """
        if tf.executing_eagerly():
            return step(), self.snapshot.take()
        graph, updates = tf.compat.v1.get_default_graph(), []

        def note(gradients: Sequence[Any]) -> None:
            if tf.compat.v1.get_default_graph() is graph:
                updates.append((len(graph.get_operations()), gradients))

        with self._session.averager.noting(note):
            result = step()
        if updates or xla:  # with several updates, all but the last are given copies
            first, gradients = updates[-1] if updates else (0, [])
            self.snapshot.drop_before(graph.get_operations()[first:], gradients)
        sparse = any(kind.startswith(_SPARSE) for kind in operation_types(graph))
        return result, self.snapshot.take(sparse)

    def outgoing(self, logs: Any) -> tf.Tensor:
        """To be summed over the ranks, once the step has done all but perhaps its update."""
        changed = set(self._unreplicated)
        if not tf.executing_eagerly():
            operations = tf.compat.v1.get_default_graph().get_operations()
            written = set(map(id, graphs.written(operations, self._unreplicated.values())))
            changed = {key for key, x in self._unreplicated.items() if id(x) in written}
        return self._pack(logs, changed)

    def unpack(self, arrived: np.ndarray) -> tuple[Arrays, list[Arrays]]:
        """Rank 0's unreplicated variables, and what each rank has of its own."""
        assert self._own is not None
        of_rank_0, rest = np.split(arrived, [self._of_rank_0.size])
        rows = rest.reshape(self._world.size, self._own.size)
        return self._of_rank_0.unpack(of_rank_0), list(map(self._own.unpack, rows))

    def share_statistics(self) -> Arrays:
        """A collective: rank 0's present values of the variables that it sends in a step."""
        variables, keys = self.snapshot.variables, self._of_rank_0.keys
        own = {} if self._world.rank else {key: variables[key].numpy() for key in keys}
        return self._world.broadcast(own)

    @cached_property
    def _unreplicated(self) -> dict[str, tf.Variable]:
        """Those of which another rank's values would be needed."""
        state = state_of({"model": self._model})
        differing = state.variables.keys() - state.replicated if self._world.size > 1 else ()
        return {key: state.variables[key] for key in differing}

    @cached_property
    def _variables(self) -> dict[str, tf.Variable]:
        with tf.init_scope():  # Keras may have yet to make its global seed generator
            return rank_variables(self._model)

    def _pack(self, logs: Any, changed: set[str]) -> tf.Tensor:
        own = self._variables | dict(_scalars(logs))
        if self._own is None:
            self._own = self._lay_out(own, changed)
        if not (changed <= self._changed and self._own.keys <= own.keys()):
            self.obstacle = "the step's logs, or the variables that it assigns to, keep changing"
            own = self._own.zeros() | own
        rank, size = self._world.rank, self._own.size
        if rank:
            ahead = [blank(self._of_rank_0.size + rank * size)]
        else:
            ahead = self._of_rank_0.pack(self.snapshot.variables)
        behind = blank((self._world.size - 1 - rank) * size)
        return tf.concat([*ahead, *self._own.pack(own), behind], 0)

    def _lay_out(self, own: Mapping[str, Any], changed: set[str]) -> Packing:
        weights = sum(math.prod(weight.shape) for weight in self._model.trainable_weights)
        room, ranks = max(_FREE_NUMBERS, _FREE_SHARE * weights), self._world.size
        each, of_rank_0 = Packing(own), Packing({k: self.snapshot.variables[k] for k in changed})
        self._changed = changed
        if ranks > 1 and each.size * ranks > room:
            self.obstacle = "the ranks' metrics and recurrent states are too large to send"
            return Packing({})
        if of_rank_0.size <= room:
            self._of_rank_0 = of_rank_0
        elif self._world.rank:
            self.obstacle = "only rank 0 has the variables that the step assigns to"
        return each


def _scalars(logs: Any) -> Iterator[tuple[str, tf.Tensor]]:
    """Flattened as Keras would."""
    for name, value in logs.items() if isinstance(logs, dict) else ():
        yield from _scalars(value)
        if isinstance(value, tf.Tensor) and value.shape.rank == 0 and value.dtype != tf.string:
            yield LOGS + name, value
