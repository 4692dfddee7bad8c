"""A task's Output, checked and sorted into the kinds of loss term and of metric."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import tensorflow as tf

from ringleader.cluster.run.tables import POSITION_COLUMNS
from ringleader.configs.errors import ApiError
from ringleader.configs.fields import NAME
from ringleader.trainer.compat.keras_internals import has_mask
from ringleader.trainer.task import Output, WholeBatch, WholeSet

RESERVED = (*POSITION_COLUMNS, "loss", "lr", "grad_norm")


class Ratio(NamedTuple):
    """The total of the sums over the total of the counts. Each example has one of either."""

    sums: tf.Tensor
    counts: tf.Tensor


Term: TypeAlias = tf.Tensor | Ratio | WholeBatch


@dataclass
class CheckedOutput:
    terms: dict[str, Term] = field(default_factory=dict)
    metrics: dict[str, Term] = field(default_factory=dict)
    whole: dict[str, WholeSet] = field(default_factory=dict)

    @property
    def names(self) -> list[str]:
        """Of the terms and metrics, as they are logged."""
        return list(dict.fromkeys(["loss"] * bool(self.terms) + [*self.terms, *self.metrics]))

    @property
    def whole_batches(self) -> dict[str, WholeBatch]:
        named = (self.terms | self.metrics).items()
        return {name: value for name, value in named if isinstance(value, WholeBatch)}

    def depends_on_batch_size(self, name: str) -> bool:
        parts = {name, *self.terms} if name == "loss" else {name}
        return not parts.isdisjoint(self.whole_batches)

    def ratios(self) -> dict[str, Ratio]:
        """All that each example has a share of. The loss is among them if its terms count alike."""
        found, terms = self.terms | self.metrics, list(self.terms.values())
        if terms and all(map(tf.is_tensor, terms)):
            found["loss"] = tf.add_n(terms)
        elif len(terms) == 1:
            found["loss"] = terms[0]
        return {
            name: value if isinstance(value, Ratio) else Ratio(value, tf.ones(value.shape))
            for name in self.names
            if (value := found.get(name)) is not None and not isinstance(value, WholeBatch)
        }


def distinct(tensors: Iterable[tf.Tensor]) -> list[tf.Tensor]:
    return list({tensor.ref(): tensor for tensor in tensors}.values())


def check_output(output: Output, examples: int, method: str) -> CheckedOutput:
    if not isinstance(output, Output):
        raise ApiError(f"{method} must return an Output, not {type(output).__name__}")

    def per_example(name: str, value: Any) -> tf.Tensor:
        tensor = tf.convert_to_tensor(value)
        if not tensor.shape.is_compatible_with([examples]):
            raise ApiError(
                f"{method}: {name} must have one value for each example, shape ({examples},), but "
                f"has shape {tensor.shape}; reduce over every axis except the first, and give a "
                "Keras loss object reduction=None. For a mean over tokens or pixels, return "
                "(sums, counts); for a loss that compares examples, a WholeBatch"
            )
        return tf.cast(tf.ensure_shape(tensor, [examples]), tf.float32)

    def term(name: str, value: Any) -> Term:
        if isinstance(value, WholeBatch):
            return check_whole_batch(value, examples, f"{method}: the WholeBatch {name}")
        if isinstance(value, tuple) and len(value) == 2:
            return Ratio(per_example(name, value[0]), per_example(name, value[1]))
        return per_example(name, value)

    named = isinstance(output.loss, Mapping)
    terms = output.loss if named else {} if output.loss is None else {"loss": output.loss}
    taken = set(RESERVED)
    for name in [*(terms if named and list(terms) != ["loss"] else ()), *output.metrics]:
        if name in taken or not (isinstance(name, str) and NAME.fullmatch(name)):
            raise ApiError(
                f"{method}: {name!r} cannot name a term or metric. Names are distinct, start with "
                f"a letter or digit, have no slash or comma, and are none of {', '.join(RESERVED)}"
            )
        taken.add(name)

    whole = {name: x for name, x in output.metrics.items() if isinstance(x, WholeSet)}
    return CheckedOutput(
        {name: term(name, value) for name, value in terms.items()},
        {name: term(name, value) for name, value in output.metrics.items() if name not in whole},
        whole,
    )


def check_whole_batch(term: WholeBatch, examples: int, title: str) -> WholeBatch:
    if not (callable(term.compute) and term.tensors):
        raise ApiError(f"{title} takes a function, and then the tensors to call it with")
    tensors = []
    for number, tensor in enumerate(map(tf.convert_to_tensor, term.tensors), 1):
        shape, dtype = tensor.shape, tensor.dtype
        if not (shape.rank and shape[:1].is_compatible_with([examples])):
            raise ApiError(
                f"{title} needs tensors with one row for each of {examples} examples, but its "
                f"tensor {number} has shape {shape}; its function can use variables directly"
            )
        if not shape[1:].is_fully_defined():
            raise ApiError(
                f"{title} needs rows of one known shape, but its tensor {number} has shape "
                f"{shape}; pad them, or state the shape with tf.ensure_shape"
            )
        if not (dtype.is_floating or dtype.is_integer or dtype.is_bool):
            raise ApiError(f"{title} needs real numbers, but its tensor {number} is {dtype.name}")
        if has_mask(tensor):
            raise ApiError(
                f"{title} cannot take the Keras mask of its tensor {number} along; pool before it, "
                "or pass tf.identity(tensor) and the mask as two tensors"
            )
        known = shape[0] is not None
        tensors.append(tensor if known else tf.ensure_shape(tensor, [examples, *shape[1:]]))
    return WholeBatch(term.compute, *tensors)
