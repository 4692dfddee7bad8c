"""The results of a costly function of the examples, kept on disk in small chunks.

A rank computes the chunks that it needs and does not find. So ranks share the work without a
lock or a collective, and a stop loses none of it. The folder is named for the split, the source,
the code and the weights. Where a source is opaque, each chunk is named for its own items too.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
import xxhash
from safetensors import SafetensorError
from safetensors.numpy import load, save

from ringleader.cluster.files import cache_folder, write_atomically
from ringleader.configs.errors import ApiError, UsageError
from ringleader.trainer.data.digests import code_digest, table_digests, variables_digest
from ringleader.trainer.data.faults import Fault, is_examples_own
from ringleader.trainer.data.feed import Feed, Pipeline
from ringleader.trainer.data.order import Positions, Seeds
from ringleader.trainer.data.sources.source import Nest, Request, Source, as_bytes
from ringleader.trainer.tracing import call_user, graph

# A shuffled batch may need a new chunk for each example, within the time that one step may take.
_CHUNK = 16

# The split that the task is being asked for.
current_split: ContextVar[str] = ContextVar("split", default="")


@dataclass(frozen=True)
class Chunk:
    arrays: dict[str, np.ndarray]
    errors: dict[int, Exception] = field(default_factory=dict)  # of the rows that are bad examples


class Precomputed(Source):
    def __init__(
        self, data: Pipeline, stored: Source, function: Callable[[Nest], Nest], key: str
    ) -> None:
        """`data` makes examples of the `stored` items."""
        self._stored, self._function, self._key = stored, function, key
        self._split = current_split.get()
        # Its name gives the examples their seeds.
        name = "precomputed" if self._split in ("train", "") else f"precomputed {self._split}"
        # A bad example must not spoil its chunk. It raises when it is itself asked for.
        self._feed = Feed(data, name, seed=0, shuffled=False, allowance=1)
        self.count, self.classes = self._feed.count, self._stored.classes
        self.opaque, self.unpacks = self._stored.opaque, self._stored.unpacks
        self._spoilt: dict[tuple[Path, int], Chunk] = {}  # those with a bad example stay in memory
        self._names: dict[int, str | None] = {}

    def read(self, indices: Positions, seeds: Seeds) -> Nest:
        """Keeps nothing: the layout is read before the variables have their values."""
        return _rows(indices, dict(self._compute(np.unique(indices // _CHUNK).tolist())))

    def read_each(self, requests: Iterable[Request]) -> Iterator[Nest]:
        folder = self._folder()
        return (_rows(indices, self._chunks(folder, indices)) for indices, _ in requests)

    def describe(self, index: int) -> str:
        return self._feed.describe(index)

    def members(self, index: int, seed: Seeds) -> list[tuple[int, str]]:
        return self._feed.members(index)[:1]

    def fingerprint(self) -> Iterator[bytes]:
        yield self._folder().name.encode()

    def _chunks(self, folder: Path, indices: Positions) -> dict[int, Chunk]:
        chunks: dict[int, Chunk] = {}

        def absent(number: int) -> bool:
            if spoilt := self._spoilt.get((folder, number)):
                chunks[number] = spoilt
                return False
            if (name := self._name(number)) is None:
                return True
            try:
                chunks[number] = Chunk(load((folder / name).read_bytes()))
            except (OSError, SafetensorError):
                return True
            return False

        # In the batch's own order, which differs by rank, and looked for again at the last moment.
        if wanted := list(filter(absent, dict.fromkeys((indices // _CHUNK).tolist()))):
            for number, chunk in self._compute(filter(absent, wanted)):
                if chunk.errors:
                    self._spoilt[folder, number] = chunk
                elif name := self._name(number):
                    _keep(folder / name, chunk)
                chunks[number] = chunk
        return chunks

    def _positions(self, number: int) -> Positions:
        return np.minimum(number * _CHUNK + np.arange(_CHUNK), self.count - 1)

    def _name(self, number: int) -> str | None:
        """None if it is named for its items, and one of them cannot be read."""
        if not self.opaque:
            return f"{number}.safetensors"
        if number not in self._names:
            try:
                stored = list(self._feed.stored(self._positions(number)))
            except Exception as error:
                if not is_examples_own(error):
                    raise
                self._names[number] = None
                return None
            digest = xxhash.xxh3_128()
            for array in tf.nest.flatten(stored):
                digest.update(repr(array.shape).encode() + as_bytes(array))
            self._names[number] = f"{number}-{digest.hexdigest()}.safetensors"
        return self._names[number]

    def _compute(self, numbers: Iterable[int]) -> Iterator[tuple[int, Chunk]]:
        begun: list[int] = []

        def plan() -> Iterator[Positions]:
            for number in numbers:
                begun.append(number)
                yield self._positions(number)

        traced, faults = self._traced, deque[list[Fault]]()
        for place, batch in enumerate(self._feed.batches(plan(), _CHUNK, faults.append)):
            arrays = {name: value.numpy() for name, value in traced(batch).items()}
            yield begun[place], Chunk(arrays, {x.row: x.error for x in faults.popleft()})

    @cached_property
    def _traced(self) -> Any:
        if self._feed.varying:
            raise ApiError("Data.precompute needs examples of one shape; resize them in a map")
        function = graph(lambda batch: call_user(self._function, batch))
        traced = function.get_concrete_function(self._feed.spec(_CHUNK))
        outputs = traced.structured_outputs
        if not (isinstance(outputs, Mapping) and outputs and all(map(_fits, outputs.values()))):
            raise ApiError(
                "the function of Data.precompute must return a dict of numeric tensors, each with "
                "one row for each example"
            )
        return traced

    @cached_property
    def _inputs_digest(self) -> bytes:
        shapes = self._traced.structured_input_signature, self._traced.structured_outputs
        described = tf.nest.map_structure(lambda x: f"{x.dtype.name}{x.shape}", shapes)
        precision = keras.mixed_precision.global_policy().name
        facts = self._key, self._split, self.count, described, precision
        digest = xxhash.xxh3_128(repr(facts).encode())
        for traced in (*self._feed.traces, self._traced.graph):
            digest.update(code_digest(traced))
            digest.update("".join(table for _, table in table_digests(traced)).encode())
        for part in self._stored.fingerprint():
            digest.update(part)
        return digest.digest()

    def _folder(self) -> Path:
        """Named anew for each pass, since a checkpoint may have been loaded since the last."""
        digest = xxhash.xxh3_128(self._inputs_digest)
        for traced in (*self._feed.traces, self._traced.graph):
            digest.update(variables_digest(traced))
        return cache_folder("data", "precomputed", digest.hexdigest())


def _fits(value: Any) -> bool:
    return (
        isinstance(value, tf.Tensor)
        and value.dtype not in (tf.string, tf.bfloat16)
        and value.shape[:1].is_compatible_with([_CHUNK])
    )


def _rows(indices: Positions, chunks: Mapping[int, Chunk]) -> Nest:
    places = [divmod(index, _CHUNK) for index in indices.tolist()]
    for number, row in places:
        if error := chunks[number].errors.get(row):
            raise error
    rows = [(chunks[number].arrays, row) for number, row in places]
    return {name: np.stack([x[name][row] for x, row in rows]) for name in sorted(rows[0][0])}


def _keep(path: Path, chunk: Chunk) -> None:
    try:
        write_atomically(path, save(chunk.arrays), shared=True)
    except OSError as error:
        raise UsageError(
            f"cannot keep precomputed data in {path.parent}: {error.strerror}; set "
            "XDG_CACHE_HOME to a folder with room"
        ) from None
