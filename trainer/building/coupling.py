"""Noticing a loss that would train another model once its batch is split, and does not say so.

A few real examples go through the loss twice, the second time with some of their neighbours
replaced. Draws and batch-norm statistics are held fixed, so the others' losses must not move.
"""

import random
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import numpy as np
import tensorflow as tf

from ringleader.cluster.guard.failures import summary
from ringleader.trainer.building.built_task import BuiltTask
from ringleader.trainer.compat.keras_internals import raw, recorded_moments
from ringleader.trainer.data.digests import code_digest
from ringleader.trainer.data.sources.source import Nest
from ringleader.trainer.step import graphs
from ringleader.trainer.step.gradients.global_batch import trace_alone
from ringleader.trainer.step.gradients.outputs import CheckedOutput, Ratio, Term
from ringleader.trainer.task import WholeBatch
from ringleader.trainer.tracing import PYTHON_CALLS, STATEFUL_DRAWS, graph, operation_types

_FEWEST_ROWS, _MOST_ROWS = 4, 8
_ROUNDING = 1e-5
_HARM = "what is trained depends on the number of ranks and on train.max_micro_batch"
_MANUAL = "docs/global-batch.md"


def coupling_warnings(built: BuiltTask, seconds: float | None = None) -> tuple[list[str], str]:
    """And why no example was tried, if so. With synchronised batch norm, a collective."""
    whole, found = built.gradients.micro_batch.whole, list[str]()
    if whole.size < 2:
        return [], ""
    few = min(whole.size, _MOST_ROWS, max(built.rows_at_once, _FEWEST_ROWS))
    try:
        with generators_kept():
            try:
                probe = _Probe(built, few)
            except (ValueError, tf.errors.InvalidArgumentError):  # it is written for one size
                probe = _Probe(built, built.rows_at_once)
            found += [_fed_back(key, built) for key in probe.fed_back()[:1]]
            if probe.counts_own_rows():
                found.append(
                    "the function of a WholeBatch uses the number of rows that loss() was given, "
                    f"so {_HARM}; take it from the function's own arguments"
                )
            if not probe.can_be_held():
                return found, "it calls Python, or has batch norm that is out of reach"
            found += map(_coupled, probe.coupled_terms(seconds))
    except TimeoutError:
        return found, "that takes too long here"
    except Exception as error:  # a fault of the task's own will be reported when it trains
        return found, summary(error)
    return found, ""


def _coupled(term: str) -> str:
    return (
        f"an example's {'loss' if term == 'loss' else f'loss term {term}'} changes with the other "
        f"examples in its batch, so {_HARM}; compute it in a WholeBatch, or return (sums, counts) "
        f"for a mean over tokens or pixels ({_MANUAL})"
    )


def _fed_back(key: str, built: BuiltTask) -> str:
    # Spectral normalisation, for one, assigns to a kernel.
    trained = built.inventory.weights[key].trainable
    remedy = (
        "avoid gradient accumulation, or update it"
        if trained
        else "update it in a WholeBatch's function or"
    )
    return (
        f"loss() both updates and uses {key}, once for each rank and micro-batch, so {_HARM}; "
        f"{remedy} in after_step() ({_MANUAL})"
    )


class _Probe:
    def __init__(self, built: BuiltTask, rows: int) -> None:
        self._built, self._rows = built, rows
        self._batch = built.feed.sample(rows)
        self._checked = CheckedOutput()
        self._terms: dict[str, list[tf.Tensor]] = {}
        self._batch_norms = built.inventory.batch_norms
        with recorded_moments(self._batch_norms) as self._moments:
            self._traced = graph(self._forward).get_concrete_function(self._batch)
        self._pruned = graphs.Pruned(self._traced)

    def counts_own_rows(self) -> bool:
        """Whether the code of a WholeBatch changes with the size of the micro-batch."""
        if not self._checked.whole_batches:
            return False
        micro_batch = self._built.gradients.micro_batch

        def digest(rows: int) -> bytes:
            spec = tf.nest.map_structure(
                lambda x: tf.TensorSpec([rows, *x.shape[1:]], x.dtype), self._batch
            )
            alone = trace_alone(
                lambda batch: micro_batch.forward(batch, 0)[0],
                lambda _: None,
                spec,
                self._checked,
                micro_batch.whole.size,
            )
            return code_digest(alone.graph)

        return digest(self._rows) != digest(self._rows + 1)

    def _forward(self, batch: Nest) -> list[tf.Tensor]:
        self._moments.clear()  # of a trace that was given up
        self._checked, _ = self._built.gradients.micro_batch.forward(batch, 0)
        self._terms = {name: _tensors(term) for name, term in self._checked.terms.items()}
        return list(tf.nest.flatten(self._terms))

    def fed_back(self) -> list[str]:
        """The variables that the loss depends on, and that a split batch updates in another way."""
        weights = {key: raw(x) for key, x in self._built.inventory.weights.items()}
        operations = self._traced.graph.get_operations()
        if not self._built.accumulates:  # then only what the examples go into
            tainted = {x.op for x in self._traced.graph.inputs if x.dtype != tf.resource}
            for operation in operations:
                if any(tensor.op in tainted for tensor in operation.inputs):
                    tainted.add(operation)
            operations = list(tainted)
        changed = graphs.written(operations, weights.values())
        needed = graphs.ancestors((x.op for x in graphs.results(self._traced)), controls=())
        statistics = {id(raw(x)) for layer in self._batch_norms for x in layer.weights}
        found = {id(variable) for variable in graphs.used(needed, changed)} - statistics
        return [key for key, variable in weights.items() if id(variable) in found]

    def coupled_terms(self, seconds: float | None) -> list[str]:
        batch, places = self._batch, np.arange(self._rows)
        twice = graph(self._twice).get_concrete_function(batch, batch)

        def moved(sources: np.ndarray) -> dict[str, float]:
            other = tf.nest.map_structure(lambda x: tf.constant(x.numpy()[sources]), batch)
            first, second = twice(batch, other)
            kept = sources == places
            return {
                name: max(_change(a, b, kept) for a, b in zip(first[name], others, strict=True))
                for name, others in second.items()
            }

        orders = places, places // 2 * 2, places % (self._rows // 2)
        if seconds is None:
            noise, *trials = map(moved, orders)
        else:
            noise, *trials = ThreadPoolExecutor(1).map(moved, orders, timeout=seconds)
        return [x for x in self._terms if any(t[x] > _ROUNDING + 10 * noise[x] for t in trials)]

    def can_be_held(self) -> bool:
        """Python may have effects, and statistics inside a nested function are out of reach."""
        own = self._traced.graph
        means = (raw(layer.moving_mean) for layer in self._batch_norms if layer.built)
        moving = graphs.written(own.get_operations(), means)
        seen = {id(raw(layer.moving_mean)) for layer, x in self._moments if x.graph is own}
        nested = any(x.graph is not own for _, x in self._moments) or {*map(id, moving)} - seen
        return not (nested or self._built.inventory.keras_2 or PYTHON_CALLS & operation_types(own))

    def _twice(self, batch: Nest, other: Nest) -> Any:
        draws = [x for x in self._pruned.operations if x.type in STATEFUL_DRAWS]
        moments = [x for _, x in self._moments if x.op in self._pruned.operations]
        with graphs.undone(self._pruned.written):
            first = self._pruned.copy([batch], {})
        held = {x.ref(): first(x) for x in (*moments, *(draw.outputs[0] for draw in draws))}
        with graphs.undone(self._pruned.written):
            second = self._pruned.copy([other], held)
        return [tf.nest.map_structure(each, self._terms) for each in (first, second)]


def _tensors(term: Term) -> list[tf.Tensor]:
    if isinstance(term, WholeBatch):
        return list(term.tensors)
    return list(term) if isinstance(term, Ratio) else [term]


def _change(before: tf.Tensor, after: tf.Tensor, rows: np.ndarray) -> float:
    """The largest in those rows, relative to the largest value."""
    old, new = (x.numpy()[rows].astype(np.float64) for x in (before, after))
    finite = np.isfinite(old) & np.isfinite(new)
    old, new = old[finite], new[finite]
    return float(np.abs(new - old).max(initial=0) / (np.abs(old).max(initial=0) or 1))


@contextmanager
def generators_kept() -> Iterator[None]:
    """A trace may draw constants from them, and the step's own must find them as on every rank."""
    python, numpy = random.getstate(), np.random.get_state()
    try:
        yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)
