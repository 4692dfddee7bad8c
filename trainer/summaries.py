"""What rank 0 shows besides scores. None of it reads training batches or moves a weight."""

import math
from collections import defaultdict
from functools import cached_property
from typing import Any

import numpy as np
import tensorflow as tf

from ringleader.configs.errors import UsageError
from ringleader.configs.fields import NAME
from ringleader.configs.loader import resolved_text
from ringleader.configs.schema import Config
from ringleader.trainer.attempt import Attempt
from ringleader.trainer.data.feed import Feed
from ringleader.trainer.data.sources.source import Nest
from ringleader.trainer.model import Model
from ringleader.trainer.record.writers import Writers
from ringleader.trainer.state.naming import Inventory
from ringleader.trainer.state.snapshot import MODEL
from ringleader.trainer.step.compiler import Step
from ringleader.trainer.step.forward import call_user, graph
from ringleader.trainer.task import Task

PICTURED_EXAMPLES = 8


class Summaries:
    def __init__(self, config: Config, model: Model, attempt: Attempt, step: Step) -> None:
        self._config = config
        self._model = model
        self._attempt = attempt
        self._step = step
        self._graph_is_due = attempt.resumed is None or not attempt.resumed.step
        task = type(model.task)
        attempt.schedule("introduce", None, after_first_step=True)
        if config.log.histograms:
            attempt.schedule("histograms", config.log.histograms)
        if config.log.pictures and (task.pictures, task.histograms) != _NO_HOOKS:
            attempt.schedule("pictures", config.log.pictures, at_end=True)

    def write_due(self) -> None:
        attempt = self._attempt
        duties = {
            "introduce": self._introduce,
            "histograms": self._histograms,
            "pictures": self._pictures,
        }
        for duty, write in duties.items():
            if duty in attempt.due:
                with attempt.aside("writing summaries"):
                    attempt.recorder.summarise(write)
                attempt.did(duty)

    def _introduce(self, writers: Writers) -> None:
        step = self._attempt.step
        writers.text(step, "config", resolved_text(self._config))
        writers.text(step, "model", model_summary(self._model.inventory), writers.folder.model)
        if self._graph_is_due and self._step.graph is not None:
            writers.graph(step, self._step.graph)

    def _histograms(self, writers: Writers) -> None:
        step, state = self._attempt.step, self._model.state
        for key in self._model.inventory.weights:
            writers.histogram(step, f"weights/{key}", state.view(MODEL + key))
        for tag, gradient in self._step.last_gradients():
            writers.histogram(step, f"gradients/{tag}", gradient)

    def _pictures(self, writers: Writers) -> None:
        images: defaultdict[str, list[np.ndarray]] = defaultdict(list)
        values: defaultdict[str, list[np.ndarray]] = defaultdict(list)
        with self._model.update.average.in_place():
            for batch in self._fixed_batches:
                pictures, histograms = self._draw(batch)
                for name, tensor in pictures.items():
                    images[name].extend(np.atleast_1d(tensor.numpy()))
                for name, tensor in histograms.items():
                    values[name].append(tensor.numpy().reshape(-1))
        for name in (*images, *values):
            if not NAME.fullmatch(name):
                raise UsageError(f"{name!r} cannot name a picture; use letters, digits and _")
        for name, each in images.items():
            writers.pictures(self._attempt.step, name, each)
        for name, each in values.items():
            writers.histogram(self._attempt.step, name, np.concatenate(each))

    @cached_property
    def _feed(self) -> Feed:
        return self._model.pictured_feed()

    @cached_property
    def _fixed_batches(self) -> list[Nest]:
        positions = np.arange(min(PICTURED_EXAMPLES, self._feed.count))
        plan = positions[:, None] if self._feed.varying else positions[None]
        return list(self._feed.batches(plan, plan.shape[1]))

    @cached_property
    def _draw(self) -> Any:
        task, draws = self._model.task, self._model.scoring_draws

        def draw(batch: Nest) -> Nest:
            draws.reseed(tf.constant(0), tf.constant(0))  # the same noise in every picture
            return [dict(call_user(hook, batch)) for hook in (task.pictures, task.histograms)]

        rows = len(tf.nest.flatten(self._fixed_batches[0])[0])
        return graph(draw).get_concrete_function(self._feed.spec(rows))


_NO_HOOKS = (Task.pictures, Task.histograms)


def model_summary(inventory: Inventory) -> str:
    rows = [("variable", "shape", "values", "")]
    totals = {True: 0, False: 0}
    for key, weight in inventory.weights.items():
        count = math.prod(weight.shape)
        totals[bool(weight.trainable)] += count
        note = "" if weight.trainable else "not trained"
        rows.append((key, " x ".join(map(str, weight.shape)), f"{count:,}", note))
    rows += [("trainable", "", f"{totals[True]:,}", ""), ("other", "", f"{totals[False]:,}", "")]
    first, second, third = (max(len(row[column]) for row in rows) for column in range(3))
    lines = (f"{a:<{first}}  {b:<{second}}  {c:>{third}}  {d}".rstrip() for a, b, c, d in rows)
    return "\n".join(lines) + "\n"
