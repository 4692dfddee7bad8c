"""A task's Output, checked and sorted into loss terms and the three kinds of metric."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import tensorflow as tf

from ringleader.cluster.run.tables import POSITION_COLUMNS
from ringleader.configs.errors import ApiError
from ringleader.configs.fields import NAME
from ringleader.trainer.task import Output, WholeSet

RESERVED = (*POSITION_COLUMNS, "loss", "lr", "grad_norm")


@dataclass
class CheckedOutput:
    """An Output, checked. A metric is a sum and a count for each example."""

    terms: dict[str, tf.Tensor] = field(default_factory=dict)
    metrics: dict[str, tuple[tf.Tensor, tf.Tensor]] = field(default_factory=dict)
    whole: dict[str, WholeSet] = field(default_factory=dict)


def check_output(output: Output, examples: int, method: str) -> CheckedOutput:
    if not isinstance(output, Output):
        raise ApiError(f"{method} must return an Output, not {type(output).__name__}")

    def per_example(name: str, value: Any) -> tf.Tensor:
        tensor = tf.convert_to_tensor(value)
        if not tensor.shape.is_compatible_with([examples]):
            raise ApiError(
                f"{method}: {name} must have one value for each example, shape ({examples},), but "
                f"has shape {tensor.shape}; reduce over every axis except the first, and give a "
                "Keras loss object reduction=None"
            )
        return tf.cast(tf.ensure_shape(tensor, [examples]), tf.float32)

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

    checked = CheckedOutput({name: per_example(name, term) for name, term in terms.items()})
    ones = tf.ones([examples])
    if terms:
        checked.metrics["loss"] = (tf.add_n(list(checked.terms.values())), ones)
    checked.metrics |= {name: (term, ones) for name, term in checked.terms.items()}
    for name, value in output.metrics.items():
        if isinstance(value, WholeSet):
            checked.whole[name] = value
        elif isinstance(value, tuple) and len(value) == 2:
            checked.metrics[name] = (per_example(name, value[0]), per_example(name, value[1]))
        else:
            checked.metrics[name] = (per_example(name, value), ones)
    return checked
