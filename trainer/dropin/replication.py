"""Finding the state in a script's models and optimizers, and keeping it the same on all ranks."""

from collections.abc import Iterator, Mapping
from typing import Any

import keras

from ringleader.configs.errors import UsageError
from ringleader.configs.identity import difference
from ringleader.trainer.comm.replicas import broadcast
from ringleader.trainer.compat.keras_internals import global_seed_generator
from ringleader.trainer.compat.tf_internals import is_tracking_attribute
from ringleader.trainer.dropin.session import Session
from ringleader.trainer.process.failures import RunFailure
from ringleader.trainer.state.naming import Inventory
from ringleader.trainer.state.snapshot import digests
from ringleader.trainer.state.variables import State


def weights_of(model: keras.Model) -> State:
    return State(Inventory.of({"model": model}).weights)


def optimizers_in(objects: Mapping[str, Any]) -> dict[str, keras.Optimizer]:
    """Those among the objects, and those that their models and layers hold as attributes."""
    found = list(_optimizers("", objects))
    for key, layer in Inventory.of(objects).layers.items():
        found += _optimizers(f"{key}/", vars(layer))
    once = {id(optimizer): (key, optimizer) for key, optimizer in reversed(found)}
    return dict(reversed(once.values()))


def state_of(objects: Mapping[str, Any]) -> State:
    """An optimizer that has not been built has nothing that could differ or be lost."""
    state = State(Inventory.of(objects).weights)
    for key, optimizer in optimizers_in(objects).items():
        if optimizer.built:
            name = "main" if key == "model/optimizer" else key.removeprefix("model/")
            state.add_optimizer(name, optimizer, [])
    return state


def seed_states(objects: Mapping[str, Any]) -> list[keras.Variable]:
    generators = [*Inventory.of(objects).generators, global_seed_generator()]
    return [generator.state for generator in generators]


def refuse_unlike(session: Session, state: State) -> None:
    own = state.shapes()
    shapes = session.meetings.hold("sharing the model", hash(tuple(map(tuple, own.values()))))
    if odd := [rank for rank, other in enumerate(shapes) if other != shapes[0]]:
        world = session.world
        both = world.all_gather(own if world.rank in (0, odd[0]) else {})
        key = difference(both[0], both[odd[0]])[0].partition(":")[0]
        first, other = (both[rank].get(key, "absent") for rank in (0, odd[0]))
        raise UsageError(
            f"{key} is {first} on rank 0 but {other} on rank {odd[0]}; every rank must build or "
            "load the same model"
        )


def share(session: Session, state: State) -> None:
    """Give every rank rank 0's values."""
    refuse_unlike(session, state)
    broadcast(session.runtime.collectives, list(state.variables.values()))


def separate_draws(session: Session, objects: Mapping[str, Any]) -> None:
    """Ranks that were seeded alike would draw the same dropout masks."""
    world, states = session.world, seed_states(objects)
    chiefs = world.broadcast([state.numpy().tolist() for state in states])
    for state, (seed, count) in zip(states, chiefs, strict=False):
        if world.rank and state.numpy().tolist() == [seed, count]:
            state.assign([(seed + world.rank * 1_000_003) % (1 << 30), count])


def refuse_drift(session: Session, state: State) -> None:
    by_rank = session.meetings.hold("comparing the replicas", digests(state))
    for rank, own in enumerate(by_rank):
        if odd := [key for key in state.variables if own.get(key) != by_rank[0].get(key)]:
            raise RunFailure(
                "drift",
                f"rank {rank}'s {odd[0]} differs from rank 0's. Every optimizer must be an "
                "attribute of the model, or be given trainer.average_gradients(...), and a "
                "callback that changes weights or the learning rate must do the same on every rank",
                rank,
            )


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
