"""A task's objectives joined with their settings: optimizer, rate, clipping and frequency."""

import inspect
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

import keras

from ringleader.configs import optimization
from ringleader.configs.errors import ApiError, suggestion
from ringleader.configs.fields import NAME
from ringleader.configs.loader import Loaded
from ringleader.configs.reading.document import Document, Key
from ringleader.configs.schedules import LearningRate
from ringleader.trainer.checkpoint.naming import Inventory
from ringleader.trainer.step.update.freezing import Freezing, Frozen
from ringleader.trainer.task import Task


@dataclass(frozen=True, eq=False)
class ParameterGroup:
    """Variables that thaw together. Their optimizer counts its steps from then, as Adam needs."""

    thaw: str
    variables: list[Any]
    optimizer: keras.Optimizer


@dataclass(frozen=True, eq=False)
class ObjectiveState:
    name: str
    terms: tuple[str, ...] | None
    variables: list[Any]
    groups: list[ParameterGroup]
    rate: LearningRate
    clip_norm: float | None
    every: int
    frozen: Frozen = frozenset()  # of the whole task


def while_frozen(
    objectives: Sequence[ObjectiveState], freezing: Freezing, frozen: Frozen
) -> Sequence[ObjectiveState]:
    """Without the frozen variables, and without the objectives that have no others."""
    if not frozen:
        return objectives
    return [
        replace(objective, variables=variables, frozen=frozen)
        for objective in objectives
        if (variables := freezing.unfrozen(objective.variables, frozen))
    ]


def make_objectives(
    task: Task,
    inventory: Inventory,
    loaded: Loaded,
    examples: int,
    freezing: Freezing,
    no_decay: Collection[str],
) -> list[ObjectiveState]:
    train, document = loaded.config.train, loaded.document
    declared = task.objectives()
    for name in train.objectives.keys() - declared.keys():
        message = f"the task has no such objective; {suggestion(name, declared)}"
        raise document.error(("train", "objectives", name), message)
    objectives, spared = [], [inventory.weights[name] for name in no_decay]
    for name, wanted in declared.items():
        if not NAME.fullmatch(name):
            raise ApiError(f"{name!r} cannot name an objective; use letters, digits and _")
        chosen = inventory
        if wanted.variables is not None:
            chosen = Inventory.of({"": wanted.variables})
        variables = [variable for variable in chosen.weights.values() if variable.trainable]
        if not variables:
            raise ApiError(
                f"the objective {name} has no trainable variable; build() must keep its models as "
                "attributes, as in self.model = ..."
            )
        own = train.objectives.get(name, optimization.ObjectiveSettings())
        settings = own.optimizer or train.optimizer
        key = ("train", "objectives", name) if own.optimizer else ("train",)
        by_thaw: dict[str, list[Any]] = {}
        for variable in variables:
            by_thaw.setdefault(freezing.thaw(variable), []).append(variable)
        groups = [
            ParameterGroup(thaw, members, _make_optimizer(settings, document, (*key, "optimizer")))
            for thaw, members in by_thaw.items()
        ]
        for group in groups if spared else ():
            group.optimizer.exclude_from_weight_decay(var_list=spared)
        schedule, per_epoch = own.schedule or train.schedule, Fraction(examples, train.batch_size)
        try:
            rate = LearningRate(settings.lr, schedule, train.batch_size, per_epoch)
        except ValueError as error:
            key = ("train", "objectives", name) if own.schedule else ("train",)
            raise document.error((*key, "schedule"), str(error)) from None
        terms = (wanted.terms,) if isinstance(wanted.terms, str) else wanted.terms
        clip_norm = own.clip_norm or train.clip_norm
        terms = None if terms is None else tuple(terms)
        objectives.append(
            ObjectiveState(name, terms, variables, groups, rate, clip_norm, own.every)
        )
    if all(objective.every > 1 for objective in objectives):
        raise document.error(("train", "objectives"), "one objective must be updated at every step")
    at_first = while_frozen(objectives, freezing, freezing.at(0, Fraction(0)))
    if all(objective.every > 1 for objective in at_first):
        when = " at some steps" if at_first else ""
        raise document.error(("train", "freeze"), f"this leaves nothing to train{when}")
    return objectives


def _make_optimizer(
    settings: optimization.Optimizer, document: Document, key: Key
) -> keras.Optimizer:
    classes = {
        name.lower(): value
        for name, value in vars(keras.optimizers).items()
        if isinstance(value, type) and name not in ("Optimizer", "LossScaleOptimizer")
    }
    if settings.name not in classes:
        message = f"Keras has no optimizer {settings.name!r}; {suggestion(settings.name, classes)}"
        raise document.error((*key, "name"), message)
    accepted = {"lr", *inspect.signature(classes[settings.name]).parameters} - {"kwargs"}
    for option in settings.options.keys() - accepted:
        message = f"{settings.name} has no such option; {suggestion(option, accepted)}"
        raise document.error((*key, option), message)
    try:
        return classes[settings.name](learning_rate=float(settings.lr), **settings.options)
    except (TypeError, ValueError) as error:
        raise document.error(key, str(error)) from None
