"""Finding the examples that made a step's loss, gradient or batch-norm statistics not finite.

Each rank reads its share of that batch again, and puts ever fewer of its examples into a batch of
others that is finite. Where no such batch is found, the model has diverged and none is to blame.
"""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np
import tensorflow as tf

from ringleader.cluster.guard.failures import summary
from ringleader.cluster.run.records import Manifest
from ringleader.trainer.building.built_task import BuiltTask
from ringleader.trainer.building.coupling import generators_kept
from ringleader.trainer.compat.keras_internals import (
    local_moments,
    recorded_moments,
    replace_moments,
)
from ringleader.trainer.data.faults import Fault, printable
from ringleader.trainer.data.order import training_positions
from ringleader.trainer.data.sampling.padding import padded_alike
from ringleader.trainer.data.sources.source import Nest
from ringleader.trainer.distributed.world import World
from ringleader.trainer.step import graphs
from ringleader.trainer.step.gradients.batch_norm import synchronise
from ringleader.trainer.step.gradients.global_batch import stand_in
from ringleader.trainer.tracing import graph

_SECONDS = 20.0
_MOST = 8  # more culprits in one batch point to the model
_FILLERS, _FILLER_EXAMPLES = 4, 4


class Culprits:
    def __init__(self, built: BuiltTask, world: World, start: Manifest) -> None:
        self._built, self._world, self._start = built, world, start
        self._micro_batch = built.gradients.micro_batch
        self._rows = built.rows_at_once

    def of_step(self, step: int) -> list[str]:
        """A collective, which changes no state. The first step is 1."""
        self._world.heartbeat.beat("looking for the example that is not finite", patient=True)
        try:
            with generators_kept():
                own = self._own(step) if self._built.feed.indexed else []
        except Exception as error:  # the step's own failure is the one to report
            print(f"warning: the search for the example failed: {summary(error)}", file=sys.stderr)
            own = []
        names = list(dict.fromkeys(name for x in self._world.all_gather(own) for name in x))
        return names if len(names) <= _MOST else []

    def _own(self, step: int) -> list[str]:
        feed, size, rows = self._built.feed, self._micro_batch.whole.size, self._rows
        first = self._start.position + (step - 1 - self._start.step) * size
        positions = next(training_positions(first, size, self._built.own))
        others = [feed.order.stand_in(first, n + 1) for n in range(_FILLERS * _FILLER_EXAMPLES)]
        plan = [np.resize(few, len(positions)) for few in np.reshape(others, (_FILLERS, -1))]
        faults: list[list[Fault]] = []
        read = list(feed.batches([positions, *plan], len(positions), faults.append))
        batch, *fillers = tf.nest.map_structure(
            np.asarray, padded_alike(read) if feed.pads else read
        )
        traced, deadline = self._is_finite, time.monotonic() + _SECONDS

        def is_finite(suspects: np.ndarray, filler: Nest) -> bool:
            mixed = tf.nest.map_structure(
                lambda own, other: tf.constant(np.concatenate([own[suspects], other])[:rows]),
                batch,
                filler,
            )
            return bool(traced(mixed))

        everyone = np.arange(len(positions))
        filler = next((x for x in fillers if is_finite(everyone[:0], x)), None)
        if filler is None:
            return []
        for fault in faults[0]:
            positions[fault.row] = fault.stand_in
        names: dict[str, None] = {}
        for row in _bisect(everyone, rows, lambda x: is_finite(x, filler), deadline):
            names[printable(feed.describe(int(positions[row])))] = None
            if len(names) > _MOST:
                break
        return list(names)

    @cached_property
    def _is_finite(self) -> Any:
        """Of a batch, on this rank alone. Its graph has lost the assignments that loss() makes."""
        micro_batch, update = self._micro_batch, self._built.update

        def join(features: list[tf.Tensor]) -> list[tf.Tensor]:
            more = micro_batch.whole.size - self._rows
            return [tf.stop_gradient(tf.concat([x, stand_in(x, more)], 0)) for x in features]

        def check(batch: Nest) -> tf.Tensor:
            first = -micro_batch.whole.own.start  # its rows come first in the joined batch
            with recorded_moments(self._built.inventory.batch_norms) as moments:
                gradients, sums = micro_batch.gradients(batch, 0, first, update.objectives, join)
            norm = tf.linalg.global_norm([tf.cast(x, tf.float32) for x in _values(gradients)])
            # A loss scale is meant to overflow now and then.
            scaled = update.scale.value > 1 if update.scale else False
            values = [sums[0, 0], *(x for _, x in moments if x.graph is sums.graph)]
            finite = tf.reduce_all([tf.reduce_all(tf.math.is_finite(x)) for x in values])
            return finite & (tf.math.is_finite(norm) | scaled)

        def alone(batch: Nest) -> tf.Tensor:
            with graphs.undone(pruned.written):  # those within a loop or a function of the task's
                return pruned(batch)[0]

        spec = self._built.feed.spec(self._rows)
        with self._local_batch_norm():
            pruned = graphs.Pruned(graph(check).get_concrete_function(spec), effects=())
        function = graph(alone)  # it keeps the first trace, and that its py_functions, alive
        function.get_concrete_function(spec)
        return function

    @contextmanager
    def _local_batch_norm(self) -> Iterator[None]:
        collectives = self._micro_batch.whole.collectives
        for layer in self._built.synchronised:
            replace_moments(layer, local_moments(layer))
        try:
            yield
        finally:
            for layer in self._built.synchronised:
                assert collectives is not None
                synchronise(layer, collectives)


def _values(gradients: dict[Any, Any]) -> list[tf.Tensor]:
    return [x.values if isinstance(x, tf.IndexedSlices) else x for x in gradients.values()]


def _bisect(
    suspects: np.ndarray, most: int, is_finite: Callable[[np.ndarray], bool], deadline: float
) -> Iterator[int]:
    """Those that are not finite by themselves. `is_finite` takes at `most` so many."""
    if time.monotonic() > deadline or (len(suspects) <= most and is_finite(suspects)):
        return
    if len(suspects) == 1:
        yield int(suspects[0])
        return
    for half in np.array_split(suspects, 2):
        yield from _bisect(half, most, is_finite, deadline)
