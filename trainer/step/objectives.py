"""A task's objectives joined with their settings: optimizer, rate, clipping and frequency."""

import inspect
from dataclasses import dataclass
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
from ringleader.trainer.task import Task


@dataclass(frozen=True, eq=False)
class ObjectiveState:
    name: str
    terms: tuple[str, ...] | None
    variables: list[Any]
    optimizer: keras.Optimizer
    rate: LearningRate
    clip_norm: float | None
    every: int


def make_objectives(
    task: Task, inventory: Inventory, loaded: Loaded, examples: int
) -> list[ObjectiveState]:
    train, document = loaded.config.train, loaded.document
    declared = task.objectives()
    for name in train.objectives.keys() - declared.keys():
        message = f"the task has no such objective; {suggestion(name, declared)}"
        raise document.error(("train", "objectives", name), message)
    objectives = []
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
        optimizer = _make_optimizer(settings, document, (*key, "optimizer"))
        per_epoch = Fraction(examples, train.batch_size)
        rate = LearningRate(
            settings.lr, own.schedule or train.schedule, train.batch_size, per_epoch
        )
        terms = (wanted.terms,) if isinstance(wanted.terms, str) else wanted.terms
        clip_norm = own.clip_norm or train.clip_norm
        terms = None if terms is None else tuple(terms)
        objectives.append(
            ObjectiveState(name, terms, variables, optimizer, rate, clip_norm, own.every)
        )
    if all(objective.every > 1 for objective in objectives):
        raise document.error(("train", "objectives"), "one objective must be updated at every step")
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
