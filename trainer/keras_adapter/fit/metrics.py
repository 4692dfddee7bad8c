"""Joining the variables of Keras's metrics over the ranks, each as a step adds to it."""

from collections.abc import Iterator, Sequence
from typing import Any, Literal
from weakref import WeakKeyDictionary

import keras
import numpy as np
import tensorflow as tf

from ringleader.trainer.compat.keras_fit import inner_metrics
from ringleader.trainer.compat.keras_internals import raw
from ringleader.trainer.distributed.world import World
from ringleader.trainer.keras_adapter.checks.graphs import sources, spoils_mean, unchanged
from ringleader.trainer.keras_adapter.session import Session

Rule = Literal["sum", "max", "min", "mean", "first"]

_DECLARED: dict[str, Rule] = {"mean": "mean", "only_first_replica": "first"}
_OPERATIONS: dict[str, Rule] = {
    **dict.fromkeys(("Add", "AddV2"), "sum"),
    **dict.fromkeys(("Maximum", "LogicalOr"), "max"),
    **dict.fromkeys(("Minimum", "LogicalAnd"), "min"),
}
_JOIN: dict[Rule, Any] = {
    "sum": lambda values: values.sum(0),
    "max": lambda values: values.max(0),
    "min": lambda values: values.min(0),
    "mean": lambda values: values.mean(0),
    "first": lambda values: values[0],
}
_WHOLE_BATCH = "it gives one number for a whole batch, and each rank scores its own"

# For each of a script's own metrics, by the variable's id, what its steps have shown.
_rules: WeakKeyDictionary[keras.Metric, dict[int, Rule]] = WeakKeyDictionary()


def study_metrics(session: Session, model: keras.Model) -> None:
    """At the end of a step, see how it has updated the metrics, and name any that will be off."""
    for metric in _metrics(model.metrics):
        if fault := (_study_built_in if _is_built_in(metric) else _study_own)(metric):
            session.warn(f"the metric {metric.name} may not be that of all examples: {fault}")


def merge_metrics(world: World, model: keras.Model) -> list[np.ndarray]:
    """A collective: the metric variables joined over the ranks."""
    by_rank = world.gather(read_metrics(model))
    return world.broadcast(join_metrics(model, by_rank) if by_rank else None)


def join_metrics(model: keras.Model, by_rank: Sequence[Sequence[np.ndarray]]) -> list[np.ndarray]:
    columns = zip(_variables(model), zip(*by_rank, strict=True), strict=True)
    return [_JOIN[rule](np.stack(values)) for (_, rule), values in columns]


def split_metrics(world: World, model: keras.Model, merged: list[Any]) -> None:
    """The inverse of `merge_metrics`."""
    variables = _variables(model)
    if not has_sizes(model, merged):
        return  # the script has other metrics now
    parts = [np.array(total, np.float64) for total in merged]
    for number, (part, (_, rule)) in enumerate(zip(parts, variables, strict=True)):
        if rule == "sum":
            whole_numbers = (part + world.rank) // world.size
            parts[number] = np.where(part % 1 == 0, whole_numbers, part / world.size)
    assign_metrics(model, parts)


def has_sizes(model: keras.Model, values: list[Any]) -> bool:
    return [np.size(x) for x in values] == [np.prod(v.shape) for v in metric_variables(model)]


def metric_variables(model: keras.Model) -> list[keras.Variable]:
    return [variable for variable, _ in _variables(model)]


def read_metrics(model: keras.Model) -> list[np.ndarray]:
    return [np.array(each.numpy(), np.float64).reshape(-1) for each, _ in _variables(model)]


def assign_metrics(model: keras.Model, values: list[np.ndarray]) -> None:
    for (variable, _), value in zip(_variables(model), values, strict=True):
        variable.assign(tf.cast(value.reshape(variable.shape), variable.dtype))


def _metrics(metrics: list[keras.Metric]) -> Iterator[keras.Metric]:
    """Each after those that it holds."""
    for metric in metrics:
        yield from _metrics(inner_metrics(metric))
        yield metric


def _is_built_in(metric: keras.Metric) -> bool:
    """All of Keras's own keep sums."""
    return bool(type(metric).update_state.__module__.startswith("keras."))


def _variables(model: keras.Model) -> list[tuple[keras.Variable, Rule]]:
    """In Keras's order, which checkpoints rely on."""
    seen = {k: rule for each in _metrics(model.metrics) for k, rule in _rules.get(each, {}).items()}
    distinct = {id(variable): variable for variable in model.metrics_variables}
    return [(each, seen.get(key) or _declared(each)) for key, each in distinct.items()]


def _declared(variable: keras.Variable) -> Rule:
    return "sum" if variable.aggregation == "sum" else _DECLARED.get(variable.aggregation, "first")


def _study_built_in(metric: keras.Metric) -> str | None:
    """It may wrap a function of the script's."""
    if isinstance(metric, keras.metrics.MeanMetricWrapper):
        uses = _uses(metric.total)
        for term in _updates(uses, _reads(uses))[1]:
            added = unchanged(term).op
            if added.type == "Sum" and added.inputs[0].shape.rank == 0 and spoils_mean(term):
                return _WHOLE_BATCH
    return None


def _study_own(metric: keras.Metric) -> str | None:
    if not metric.variables:
        return "it has no variables from add_variable, so the ranks' results are averaged"
    rules, fault = _rules.setdefault(metric, {}), None
    reads = _reads([use for variable in metric.variables for use in _uses(variable)])
    for variable in metric.variables:
        if variable.aggregation in _DECLARED:
            continue
        uses = _uses(variable)
        found, terms = _updates(uses, reads)
        if tf.executing_eagerly() or any(map(_may_hide_update, uses)):
            how = "summed" if _declared(variable) == "sum" else "taken from rank 0"
            fault = f"its update runs eagerly or in a function of its own, so its state is {how}"
        elif not found:  # a constant, unless the other kind of step updates it
            rules.setdefault(id(variable), "first")
        elif len(found) == 1 and (rule := found.pop()):
            rules[id(variable)] = rule
            scalars = [term for term in terms if rule == "sum" and term.shape.rank == 0]
            if any(spoils_mean(term, may_sum=True) for term in scalars):
                fault = _WHOLE_BATCH
        else:
            rules[id(variable)] = "mean"
            fault = "it keeps no sum, maximum or minimum, so the ranks' states are averaged"
    return fault


def _uses(variable: keras.Variable) -> list[tf.Operation]:
    """In the graph that is being traced."""
    captures = () if tf.executing_eagerly() else tf.compat.v1.get_default_graph().captures
    handle = raw(variable).handle
    return [use for outer, inner in captures if outer is handle for use in inner.consumers()]


def _may_hide_update(use: tf.Operation) -> bool:
    return bool(use.type.endswith(("Call", "If", "While", "Case")) or "Scatter" in use.type)


def _reads(uses: list[tf.Operation]) -> set[tf.Operation]:
    return {use for use in uses if use.type == "ReadVariableOp"}


def _updates(
    uses: list[tf.Operation], reads: set[tf.Operation]
) -> tuple[set[Rule | None], list[tf.Tensor]]:
    """How a variable is combined with terms that owe nothing to `reads`, and those terms.

    None stands for any other kind of update.
    """
    rules: set[Rule | None] = set()
    terms: list[tf.Tensor] = []
    for write in (use for use in uses if use.type.startswith("Assign")):
        handle, value = write.inputs
        if write.type != "AssignVariableOp":
            rules.add("sum" if reads.isdisjoint(sources(value)) else None)
            terms.append(value)
            continue
        while (operation := unchanged(value).op) not in reads:
            with_state = [each for each in operation.inputs if not reads.isdisjoint(sources(each))]
            if len(with_state) != 1:
                break
            rules.add(_OPERATIONS.get(operation.type))
            (value,) = with_state
            terms += [each for each in operation.inputs if each is not value]
        if operation not in reads or operation.inputs[0] is not handle:
            rules.add(None)
    return rules, terms
