"""What a tf.data pipeline is made of, which can be told without reading from it."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import tensorflow as tf

# The attributes of a stage that say which elements it gives, and in what order.
_DECIDING = ("_tensors", "_seed", "_seed2", "_count", "_start", "_stop", "_step")
# Operations in a stage's function that may do so out of sight.
_OPAQUE = ("GeneratorDataset", "PyFunc", "EagerPyFunc", "Shuffle", "RandomDataset")
_DRAWING = ("Random", "StatelessRandom")
# A smaller constant in a function may be a rank's own seed, and is hardly a table of examples.
_SMALLEST_TABLE = 5


@dataclass
class PipelineFacts:
    values: list[Any] = field(default_factory=list)  # its arrays, file names, seeds and counts
    unseeded: bool = False  # it shuffles or samples with a seed that is drawn as it runs
    unordered: bool = False  # it gives parallel results as they come
    opaque: bool = False  # `values` do not settle its order
    sharded: bool = False

    @classmethod
    def of(cls, dataset: tf.data.Dataset) -> "PipelineFacts":
        pipeline = cls()
        relaxed = ("false", "default") if dataset.options().deterministic is False else ("false",)
        for stage in _stages(dataset, set()):
            own, kind = vars(stage), type(stage).__name__
            pipeline.values += [own[name] for name in _DECIDING if name in own]
            pipeline.unseeded |= "_seed2" in own and not (own["_seed"] or own["_seed2"])
            pipeline.unordered |= own.get("_deterministic") in relaxed
            pipeline.opaque |= any(x.dtype == tf.variant for x in own.get("_tensors", ()))
            pipeline.sharded |= kind == "_ShardDataset"
            for wrapper in stage._functions():
                pipeline._read(wrapper.function, kind not in ("_MapDataset", "_ParallelMapDataset"))
        return pipeline

    def _read(self, function: Any, selects: bool) -> None:
        """A `map` that draws only changes its elements; a `filter` that draws `selects` them."""
        graph = function.graph.as_graph_def()
        inner = [node for each in graph.library.function for node in each.node_def]
        signs = _OPAQUE + _DRAWING * selects
        self.opaque |= any(node.op.startswith(signs) for node in (*graph.node, *inner))
        constants = [tf.make_ndarray(n.attr["value"].tensor) for n in graph.node if n.op == "Const"]
        self.values += [x for x in constants if x.size >= _SMALLEST_TABLE]
        captured = function.captured_inputs
        self.values += [x for x in captured if (x.shape.num_elements() or 0) >= _SMALLEST_TABLE]


def _stages(dataset: Any, seen: set[int]) -> Iterator[Any]:
    if id(dataset) not in seen:
        seen.add(id(dataset))
        yield dataset
        held = [value for value in vars(dataset).values() if isinstance(value, tf.data.Dataset)]
        for earlier in (*dataset._inputs(), *held):
            yield from _stages(earlier, seen)
