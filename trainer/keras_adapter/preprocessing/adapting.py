"""An `adapt` that all ranks make together, each on its own data."""

import sys
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any, TypeVar

import numpy as np
import tensorflow as tf

from ringleader.trainer.compat import keras_preprocessing as internals
from ringleader.trainer.compat.keras_internals import is_keras_2
from ringleader.trainer.keras_adapter.checks.agreement import CallSite
from ringleader.trainer.keras_adapter.checks.fingerprint import fingerprint, identity
from ringleader.trainer.keras_adapter.preprocessing import merging
from ringleader.trainer.keras_adapter.session import Session
from ringleader.trainer.keras_adapter.sharding import pipeline_of

Part = TypeVar("Part")
Merged = TypeVar("Merged")

# A Discretization's values, of all ranks, that rank 0 may have to hold.
_MOST_KEPT = 1 << 24
_WAIT_SECONDS = 60.0


def meet(session: Session, layer: Hashable, data: Any) -> "JointAdapt | None":
    """None if this rank is to adapt alone. `layer` is what every rank calls it."""
    is_dataset = isinstance(data, tf.data.Dataset)
    of_shard = pipeline_of(data).sharded if is_dataset else identity(data) in session.shards
    # What is made of a shard cannot be told from other data. Until there is one, data that differs
    # may be meant to, as with a fold for each rank.
    if not (of_shard or session.has_sharded):
        return None
    site, heartbeat, seconds = CallSite.here(), session.world.heartbeat, _WAIT_SECONDS
    if heartbeat.watched:  # and so are the ranks that wait for this one
        seconds = min(seconds, session.loaded.config.watchdog.timeout / 4)

    def say(limit: float) -> None:
        print(
            f"rank {session.world.rank} waits up to {limit:.0f} s for the other ranks at the adapt "
            f"in {site.line}, and then adapts alone",
            file=sys.stderr,
            flush=True,
        )

    heartbeat.beat(heartbeat.phase, heartbeat.patient)
    came = session.roll_call.all_come((site.stack, layer), seconds, say)
    heartbeat.beat(heartbeat.phase, heartbeat.patient)
    return JointAdapt(session, of_shard) if came else None


class JointAdapt:
    """Each method but `keep_batch` is a collective. One call may adapt many layers."""

    def __init__(self, session: Session, of_shard: bool) -> None:
        self._session = session
        self._of_shard = of_shard
        self._batches: dict[int, list[np.ndarray]] = defaultdict(list)  # by layer
        self._room: dict[int, int] = defaultdict(lambda: _MOST_KEPT // session.world.size)

    def adapt_normalization(self, layer: Any, adapt: Callable[[Any], None], data: Any) -> None:
        count: Callable[[], int] = partial(internals.values_counted, layer)
        if not is_keras_2(layer):
            data, count = merging.counting(data)
        adapt(data)
        mean, variance = internals.moment_variables(layer)
        own = merging.Moments(count(), mean.numpy(), variance.numpy())
        if merged := self._merge(own, own, merging.merge_moments):
            mean.assign(merged.mean.astype(own.mean.dtype))
            variance.assign(merged.variance.astype(own.variance.dtype))
            layer.finalize_state()

    def share_counts(self, lookup: Any) -> None:
        own = internals.token_counts(lookup)
        if merged := self._merge(own, own, merging.merge_counts):
            internals.set_token_counts(lookup, merged)

    def keep_batch(self, discretization: Any, batch: Any) -> None:
        key, inputs = id(discretization), batch[0] if isinstance(batch, tuple) else batch
        # What Keras reads of a list depends on its version.
        self._room[key] -= (
            _MOST_KEPT if isinstance(inputs, list) else int(np.prod(np.shape(inputs)))
        )
        if self._room[key] >= 0:
            self._batches[key].append(np.array(inputs).astype(np.float32).ravel())

    def share_quantiles(self, discretization: Any) -> None:
        key, summary = id(discretization), internals.quantile_summary(discretization)
        whole = self._room[key] >= 0 and not is_keras_2(discretization)
        own = merging.Quantiles(summary, list(self._batches[key]) if whole else None)
        merged = self._merge(own, summary, partial(merging.merge_quantiles, discretization))
        if merged is not None:
            internals.set_quantile_summary(discretization, merged)
        self._batches.pop(key, None)

    def _merge(
        self, own: Part, result: Any, merge: Callable[[Sequence[Part]], Merged]
    ) -> Merged | None:
        """None if the ranks have one `result` of data that is no shard: each has read it all."""
        world, said = self._session.world, (fingerprint(result), self._of_shard)
        heard = self._session.rendezvous.all_gather("adapting a layer", said)
        if set(heard) == {(said[0], False)}:
            return None
        parts = world.gather(own)
        return world.broadcast(merge(parts) if parts else None)
