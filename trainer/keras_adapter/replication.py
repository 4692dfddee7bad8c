"""Finding the state in a script's models and optimizers, and keeping it the same on all ranks."""

from collections.abc import Iterator, Mapping
from typing import Any

import keras

from ringleader.configs.errors import ApiError
from ringleader.trainer.checkpoint.naming import Inventory
from ringleader.trainer.checkpoint.snapshot import digests
from ringleader.trainer.checkpoint.state import State
from ringleader.trainer.compat.tf_internals import is_tracking_attribute
from ringleader.trainer.distributed.checks import check_drift
from ringleader.trainer.distributed.replicas import broadcast
from ringleader.trainer.keras_adapter.session import Session
from ringleader.trainer.step.seeds import Generators

_DRIFT_ADVICE = (
    "Every optimizer must be an attribute of the model, or be given "
    "trainer.average_gradients(...), and a callback that changes weights or the learning rate must "
    "do the same on every rank"
)


def weights_of(model: keras.Model) -> State:
    return _shared_weights({"model": model})


def recurrent_states(objects: Mapping[str, Any]) -> dict[str, keras.Variable]:
    """Those of stateful layers. They belong to this rank's examples, and so are never shared."""
    return _recurrent_states(Inventory.of(objects))


def optimizers_in(objects: Mapping[str, Any]) -> dict[str, keras.Optimizer]:
    """Those among the objects, and those that their models and layers hold as attributes."""
    found = list(_optimizers("", objects))
    for key, layer in Inventory.of(objects).layers.items():
        found += _optimizers(f"{key}/", vars(layer))
    once = {id(optimizer): (key, optimizer) for key, optimizer in reversed(found)}
    return dict(reversed(once.values()))


def state_of(objects: Mapping[str, Any]) -> State:
    """An optimizer that has not been built has nothing that could differ or be lost."""
    state = _shared_weights(objects)
    for key, optimizer in optimizers_in(objects).items():
        if optimizer.built:
            name = "main" if key == "model/optimizer" else key.removeprefix("model/")
            state.add_optimizer(name, optimizer, [])
    return state


def compare_shapes(session: Session, state: State) -> None:
    own = state.shapes()
    shapes = session.rendezvous.all_gather(
        "sharing the model", hash(tuple(map(tuple, own.values())))
    )
    if odd := [rank for rank, other in enumerate(shapes) if other != shapes[0]]:
        world = session.world
        both = world.all_gather(own if world.rank in (0, odd[0]) else {})
        ours, theirs = both[0], both[odd[0]]
        key = min(key for key in ours | theirs if ours.get(key) != theirs.get(key))
        first, other = ours.get(key, "absent"), theirs.get(key, "absent")
        raise ApiError(
            f"{key} is {first} on rank 0 but {other} on rank {odd[0]}; every rank must build or "
            "load the same model"
        )


def broadcast_state(session: Session, state: State) -> None:
    """Give every rank rank 0's values."""
    compare_shapes(session, state)
    broadcast(session.runtime.collectives, list(state.variables.values()))
    for refresh in session.after_broadcast:
        refresh(list(state.variables.values()))


def separate_seeds(session: Session, objects: Mapping[str, Any]) -> None:
    world, generators = session.world, Generators(Inventory.of(objects))
    generators.separate(world.rank, world.broadcast(generators.read()))


def compare_replicas(session: Session, state: State) -> None:
    by_rank = session.rendezvous.all_gather("comparing the replicas", digests(state))
    check_drift(state.variables, by_rank, _DRIFT_ADVICE)


def _shared_weights(objects: Mapping[str, Any]) -> State:
    inventory = Inventory.of(objects)
    own = _recurrent_states(inventory)
    return State({key: weight for key, weight in inventory.weights.items() if key not in own})


def _recurrent_states(inventory: Inventory) -> dict[str, keras.Variable]:
    layers = [layer for layer in inventory.layers.values() if getattr(layer, "stateful", False)]
    states = keras.tree.flatten([getattr(layer, "states", None) for layer in layers])
    own = set(map(id, states))
    return {key: x for key, x in inventory.weights.items() if id(x) in own and not x.trainable}


def _optimizers(prefix: str, value: Any) -> Iterator[tuple[str, keras.Optimizer]]:
    for name, child in value.items() if isinstance(value, Mapping) else enumerate(value):
        if is_tracking_attribute(str(name)):
            continue
        if isinstance(child, keras.Optimizer):
            yield f"{prefix}{name}", child
        elif isinstance(child, Mapping) or (
            isinstance(child, list | tuple)
            and child
            and not isinstance(child[0], str | int | float)
        ):
            yield from _optimizers(f"{prefix}{name}/", child)
