"""State that is no weight, such as a vocabulary: every process makes it anew, so it is compared.

A checkpoint's manifest keeps the fingerprints, whose making is therefore part of its format.
"""

import math
from collections import Counter
from collections.abc import Collection, Mapping
from typing import Any

import keras
import numpy as np

from ringleader.configs.errors import UsageError
from ringleader.trainer.checkpoint.naming import Inventory
from ringleader.trainer.compat.keras_internals import default_name
from ringleader.trainer.compat.keras_tables import numbers_of, table_of
from ringleader.trainer.data.digests import EMPTY, table_digest, table_digests
from ringleader.trainer.data.feed import Feed

KEY = "fingerprints"  # among a manifest's values
# By what it is of: a digest of a table, or sums of numbers, which another processor may round.
Fingerprints = dict[str, str | list[float]]

_ROUNDING = 1e-4
_REMEDY = "make it in build(), from the same data and in a fixed order, such as sorted()"


def fingerprints(inventory: Inventory, feeds: Collection[Feed] = ()) -> Fingerprints:
    """Also of the layers that only the maps of these feeds know."""
    holders: dict[str, Any] = inventory.layers | inventory.tables
    saved = {id(weight) for weight in inventory.weights.values()}
    known = {id(holder) for holder in holders.values()}
    for feed in feeds:
        counts: Counter[str] = Counter()
        for layer in (x for x in feed.layers if id(x) not in known):
            counts[name := default_name(layer)] += 1
            holders[f"{name} {counts[name]} in the maps of the {feed.split} data"] = layer
    found: Fingerprints = {}
    seen: set[int] = set()
    for key, holder in holders.items():
        # An inner layer or table comes after the layer that the user knows it by.
        table = table_of(holder)
        if table is not None and id(handle := table.resource_handle) not in seen:
            digest = table_digest(handle, table.key_dtype, table.value_dtype)
            found[f"the vocabulary of {key}"] = digest
            seen.add(id(handle))
        is_saved = isinstance(holder, keras.Layer) and any(id(x) in saved for x in holder.weights)
        if not is_saved and (arrays := numbers_of(holder)):
            found[f"the statistics of {key}"] = [x for array in arrays for x in _sums(array)]
    for feed in feeds:
        tables = (pair for traced in feed.traces for pair in table_digests(traced))
        for number, digest in enumerate((x for handle, x in tables if id(handle) not in seen), 1):
            found[f"lookup table {number} in the maps of the {feed.split} data"] = digest
    return found


def check_ranks(by_rank: list[Fingerprints]) -> None:
    for rank, own in enumerate(by_rank):
        if name := _differing(by_rank[0], own):
            raise UsageError(f"ranks 0 and {rank} disagree on {name}; {_REMEDY}")


def check_saved(own: Fingerprints, values: Mapping[str, Any], needs_all: bool = False) -> None:
    """A table that was never filled fails where it is used, so it may pass unless `needs_all`."""
    own = {name: found for name, found in own.items() if needs_all or found != EMPTY}
    if name := _differing(values.get(KEY, {}), own):
        raise UsageError(f"the checkpoint and this process disagree on {name}; {_REMEDY}")


def _differing(one: Fingerprints, other: Fingerprints) -> str | None:
    return next((x for x in one if x in other and not _agree(one[x], other[x])), None)


def _agree(one: str | list[float], other: str | list[float]) -> bool:
    if isinstance(one, str) or isinstance(other, str) or len(one) != len(other):
        return one == other
    pairs = np.reshape(one, (-1, 3)), np.reshape(other, (-1, 3))
    return bool((np.abs(pairs[0] - pairs[1]) <= _ROUNDING * pairs[0][:, :1]).all())


def _sums(array: Any) -> list[float]:
    """Its norm, and two projections that tell a change of order too."""
    flat = np.nan_to_num(np.ravel(np.asarray(array, np.float64)), nan=0, posinf=0, neginf=0)
    flat = np.arcsinh(flat)  # or one large feature would hide the others
    angles = np.arange(1, flat.size + 1) ** 2 * math.sqrt(2)
    return [float(x) for x in (np.linalg.norm(flat), flat @ np.cos(angles), flat @ np.sin(angles))]
