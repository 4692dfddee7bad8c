"""Loss terms that need the other ranks' and micro-batches' rows: ratios and WholeBatch.

Their *features*, a ratio's counts and a WholeBatch's tensors, are joined into the global batch.
No gradient flows through the join. Every rank has all the features, so it finds the gradient with
respect to them by itself, and sends its own rows' back through its model.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import tensorflow as tf

from ringleader.configs.errors import ApiError
from ringleader.trainer.data.sources.source import Nest
from ringleader.trainer.distributed.collectives import Collectives
from ringleader.trainer.step import graphs
from ringleader.trainer.step.gradients.outputs import CheckedOutput, Ratio, Term, distinct
from ringleader.trainer.task import WholeBatch
from ringleader.trainer.tracing import call_user, graph, refuse_table_writes

# For types that Horovod does not carry.
_WIDER = {tf.bfloat16: tf.float32, tf.uint32: tf.int64, tf.uint64: tf.int64}
_DRAWS = re.compile("Random|TruncatedNormal|Multinomial|Shuffle")


@dataclass(frozen=True)
class BatchShare:
    size: int
    own: range  # this rank's rows
    collectives: Collectives | None  # None where the step is only traced
    step: tf.Variable

    def join(self, features: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        features = list(map(tf.stop_gradient, features))
        if len(self.own) == self.size:
            return features
        if self.collectives is None:
            return [stand_in(tensor, self.size) for tensor in features]
        joined = []
        # A rank that accumulates and one that need not trace these in different places.
        with self.collectives.named("features"):
            for own in features:
                sent = tf.cast(own, _WIDER.get(own.dtype, own.dtype))
                # TensorFlow would gather a constant only once, as it optimises this rank's graph.
                sent = tf.where(self.step < 0, tf.zeros_like(sent), sent)
                whole = tf.cast(self.collectives.concatenate(sent), own.dtype)
                joined.append(tf.ensure_shape(whole, [self.size, *own.shape[1:]]))
        return joined

    def after_joining(self, result: tf.Tensor, joined: Sequence[tf.Tensor]) -> tf.Tensor:
        """The same result. One rank might otherwise drop an unused gather that another waits in."""
        if not joined or len(self.own) == self.size:
            return result
        firsts = [tf.reduce_sum(tf.cast(tf.reshape(x, [-1])[:1], result.dtype)) for x in joined]
        return tf.where(self.step < 0, tf.add_n(firsts), result)


def stand_in(tensor: tf.Tensor, rows: int) -> tf.Tensor:
    return tf.repeat(tensor[:1], rows, 0)


def for_training(checked: CheckedOutput) -> tuple[CheckedOutput, list[tf.Tensor]]:
    """With its features. Counts that have a gradient make their ratio a WholeBatch."""
    terms = {
        name: WholeBatch(_ratio, *x) if isinstance(x, Ratio) and _is_trained(x.counts) else x
        for name, x in checked.terms.items()
    }
    checked = replace(checked, terms=terms)
    counts = [term.counts for term in terms.values() if isinstance(term, Ratio)]
    return checked, distinct([*counts, *whole_batch_features(checked)])


def whole_batch_features(checked: CheckedOutput) -> list[tf.Tensor]:
    return distinct(x for term in checked.whole_batches.values() for x in term.tensors)


def compute_whole_batches(
    checked: CheckedOutput, joined: graphs.Values, batch: Nest
) -> dict[str, tf.Tensor]:
    """The value of each. `joined` has the global rows for each feature."""
    own_rows = {tensor.op for tensor in tf.nest.flatten(batch)}
    arguments = {tensor.op for tensor in joined.values()}
    values = {}
    for name, term in checked.whole_batches.items():
        with graphs.recorded() as operations:
            value = call_user(term.compute, *(joined[x.ref()] for x in term.tensors))
        if not (tf.is_tensor(value) and value.shape.is_compatible_with([])):
            found = f"shape {value.shape}" if tf.is_tensor(value) else f"a {type(value).__name__}"
            raise ApiError(
                f"the function of the WholeBatch {name} must return a scalar, such as the mean "
                f"over its rows, but returned {found}"
            )
        refuse_table_writes({x.type for x in operations}, f"the function of the WholeBatch {name}")
        reached = graphs.ancestors([value.op, *operations], lambda x: x not in arguments)
        if any(_DRAWS.search(x.type) for x in reached.difference(operations)):
            raise ApiError(
                f"the function of the WholeBatch {name} uses a random value that loss() drew for "
                "one rank; draw it inside the function"
            )
        if not own_rows.isdisjoint(reached - arguments):
            raise ApiError(
                f"the function of the WholeBatch {name} uses a tensor that holds only one rank's "
                "examples; pass it as an argument: WholeBatch(compute, ..., that_tensor)"
            )
        values[name] = tf.cast(tf.ensure_shape(value, []), tf.float32)
    return values


def trace_alone(
    output: Callable[[Nest], CheckedOutput],
    reseed: Callable[[tf.Tensor], None],
    batch: Nest,
    checked: CheckedOutput,
    rows: int,
) -> Any:
    """A concrete function from `rows` of the features, and a number to seed with, to the values.

    A WholeBatch exists only inside a trace of the task. `batch` is a spec for that trace.
    """
    own = whole_batch_features(checked)
    specs = [tf.TensorSpec([rows, *x.shape[1:]], x.dtype) for x in own], tf.TensorSpec([], tf.int32)
    effects: list[tf.Operation] = []

    def with_the_model(batch: Nest, joined: list[tf.Tensor], number: tf.Tensor) -> list[tf.Tensor]:
        traced = output(batch)
        features = (tensor.ref() for tensor in whole_batch_features(traced))
        with graphs.recorded() as operations:
            reseed(number)
            found = compute_whole_batches(traced, dict(zip(features, joined, strict=True)), batch)
        effects[:] = operations
        return list(found.values())

    pruned = graphs.Pruned(graph(with_the_model).get_concrete_function(batch, *specs), effects)

    def alone(joined: list[tf.Tensor], number: tf.Tensor) -> dict[str, tf.Tensor]:
        with graphs.undone(pruned.written):  # it adds nothing to a queue
            return dict(zip(checked.whole_batches, pruned(batch, joined, number), strict=True))

    return graph(alone).get_concrete_function(*specs)


def per_example(
    terms: Mapping[str, Term],
    joined: graphs.Values,
    values: Mapping[str, tf.Tensor],
    examples: int,
) -> dict[str, tf.Tensor]:
    """For each term, this micro-batch's part of a vector whose global mean is the term's value."""

    def spread(name: str, term: Term) -> tf.Tensor:
        if isinstance(term, WholeBatch):
            return tf.broadcast_to(values[name], [examples])
        if isinstance(term, Ratio):
            return tf.math.divide_no_nan(term.sums, tf.reduce_mean(joined[term.counts.ref()]))
        return term

    return {name: spread(name, term) for name, term in terms.items()}


def _ratio(sums: tf.Tensor, counts: tf.Tensor) -> tf.Tensor:
    return tf.math.divide_no_nan(tf.reduce_sum(sums), tf.reduce_sum(counts))


def _is_trained(tensor: tf.Tensor) -> bool:
    """Whether floating-point values lead to it from a variable."""

    def passes_gradients(operation: tf.Operation) -> bool:
        floating = any(x.dtype.is_floating or x.dtype.is_complex for x in operation.outputs)
        return floating and operation.type != "StopGradient"

    reached = graphs.ancestors([tensor.op], passes_gradients)
    return any(x.dtype == tf.resource for operation in reached for x in operation.outputs)
