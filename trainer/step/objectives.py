"""A task's objectives joined with their settings: optimizer, rate, clipping and frequency."""

import inspect
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import keras

from ringleader.configs import optimization
from ringleader.configs.errors import UsageError, suggestion
from ringleader.configs.fields import NAME
from ringleader.configs.loader import Loaded
from ringleader.configs.reading.document import Document, Key
from ringleader.trainer.state.naming import Inventory
from ringleader.trainer.step.schedules import Rate
from ringleader.trainer.task import Task


@dataclass(frozen=True, eq=False)
class Goal:
    name: str
    terms: tuple[str, ...] | None
    variables: list[Any]
    optimizer: keras.Optimizer
    rate: Rate
    clip_norm: float | None
    every: int


def make_goals(task: Task, inventory: Inventory, loaded: Loaded, examples: int) -> list[Goal]:
    train, document = loaded.config.train, loaded.document
    objectives = task.objectives()
    for name in train.objectives.keys() - objectives.keys():
        message = f"the task has no such objective; {suggestion(name, objectives)}"
        raise document.error(("train", "objectives", name), message)
    goals = []
    for name, objective in objectives.items():
        if not NAME.fullmatch(name):
            raise UsageError(f"{name!r} cannot name an objective; use letters, digits and _")
        chosen = inventory
        if objective.variables is not None:
            chosen = Inventory.of({"": objective.variables})
        variables = [variable for variable in chosen.weights.values() if variable.trainable]
        if not variables:
            raise UsageError(
                f"the objective {name} has no trainable variable; build() must keep its models as "
                "attributes, as in self.model = ..."
            )
        own = train.objectives.get(name, optimization.Objective())
        settings = own.optimizer or train.optimizer
        key = ("train", "objectives", name) if own.optimizer else ("train",)
        optimizer = _make_optimizer(settings, document, (*key, "optimizer"))
        per_epoch = Fraction(examples, train.batch_size)
        rate = Rate(settings.lr, own.schedule or train.schedule, train.batch_size, per_epoch)
        terms = (objective.terms,) if isinstance(objective.terms, str) else objective.terms
        clip_norm = own.clip_norm or train.clip_norm
        terms = None if terms is None else tuple(terms)
        goals.append(Goal(name, terms, variables, optimizer, rate, clip_norm, own.every))
    if all(goal.every > 1 for goal in goals):
        raise document.error(("train", "objectives"), "one objective must be updated at every step")
    return goals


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
