"""What each rank has for itself, so that the ranks train another model than one process would."""

from collections.abc import Mapping
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from ringleader.trainer.checkpoint.naming import Inventory
from ringleader.trainer.keras_adapter.checks.fingerprint import fingerprint
from ringleader.trainer.keras_adapter.replication import recurrent_states
from ringleader.trainer.keras_adapter.session import Session
from ringleader.trainer.tracing import STATEFUL_DRAWS


def warn_of_unshared(session: Session, model: keras.Model, step: tf.Graph | None) -> None:
    """A collective, for after the first step, which every rank began with rank 0's variables."""
    inventory, recurrent = Inventory.of({"model": model}), recurrent_states({"model": model})
    untrained = {k: x for k, x in inventory.weights.items() if not (x.trainable or k in recurrent)}
    own = {key: fingerprint(x) for key, x in untrained.items()}, constants(model), _seeds(step)
    variables, tensors, seeds = zip(
        *session.rendezvous.all_gather("comparing the replicas", own), strict=True
    )
    layers = inventory.layers.values()
    batch_norms = [x for x in layers if isinstance(x, keras.layers.BatchNormalization)]
    owners = {id(weight): layer.name for layer in batch_norms for weight in layer.weights}
    differing = {key: owners.get(id(untrained[key])) for key in _differing(variables)}
    if names := list(dict.fromkeys(filter(None, differing.values()))):
        session.warn(
            f"batch norm ({listed(names)}) uses each rank's own batch, so training depends on that "
            "batch's size; give the layers synchronized=True for the statistics of the joined batch"
        )
    if names := [key for key, owner in differing.items() if owner is None]:
        session.warn(
            f"each rank updates {listed(names)} from its own batch, and only rank 0's is kept, so "
            "training depends on the number of ranks; assign it a trainer.average(...), or write a "
            "task with WholeBatch"
        )
    if names := _differing(tensors):
        session.warn(
            f"the ranks differ in {listed(names)}, which is no weight, so they train different "
            "models; draw it with one seed on all ranks, or keep it with add_weight"
        )
    if any(seeds[0] & others for others in seeds[1:]):
        session.warn(
            f"{model.name} draws with tf.random from one seed on all ranks, so they all add the "
            "same noise; use keras.random, or tf.random.set_seed(seed + trainer.rank()) before fit"
        )


def constants(model: keras.Model) -> dict[str, int]:
    """Digests of the arrays and tensors that the script's own layers hold beside their weights."""
    found = {}
    for key, layer in Inventory.of({"model": model}).layers.items():
        for name, value in vars(layer).items() if is_scripts_own(layer) else ():
            items = value if isinstance(value, list | tuple) else [value]
            if not name.startswith("_") and any(map(_is_constant, items)):
                found[f"{key}/{name}"] = fingerprint(value)
    return found


def is_scripts_own(thing: object) -> bool:
    return type(thing).__module__.partition(".")[0] not in ("keras", "ringleader")


def listed(names: list[str]) -> str:
    return names[0] + f" and {len(names) - 1} more" * (len(names) > 1)


def _is_constant(value: Any) -> bool:
    return isinstance(value, np.ndarray | tf.Tensor) and not tf.is_symbolic_tensor(value)


def _differing(by_rank: tuple[Mapping[str, int], ...]) -> list[str]:
    return [key for key, x in by_rank[0].items() if any(own.get(key, x) != x for own in by_rank)]


def _seeds(step: tf.Graph | None) -> set[tuple[int, int]]:
    """Of its stateful draws. Two zeros mean that there is none."""
    if step is None:
        return set()
    definition = step.as_graph_def()
    nodes = [*definition.node, *(n for f in definition.library.function for n in f.node_def)]
    draws = (node.attr for node in nodes if node.op in STATEFUL_DRAWS)
    return {(draw["seed"].i, draw["seed2"].i) for draw in draws} - {(0, 0)}
