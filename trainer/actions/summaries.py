"""What rank 0 shows besides scores. None of it reads training batches or moves a weight."""

import math
from collections import defaultdict
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np
import tensorflow as tf

from ringleader.configs.errors import ApiError
from ringleader.configs.fields import NAME
from ringleader.configs.loader import resolved_text
from ringleader.trainer.building.built_task import BuiltTask
from ringleader.trainer.checkpoint.naming import Inventory
from ringleader.trainer.checkpoint.snapshot import MODEL
from ringleader.trainer.controller import Controller
from ringleader.trainer.data.feed import Feed
from ringleader.trainer.data.sources.source import Nest
from ringleader.trainer.step.train_step import TrainStep
from ringleader.trainer.task import Task
from ringleader.trainer.tracing import call_user, graph
from ringleader.trainer.tracking.tensorboard import TensorBoard

PICTURED_EXAMPLES = 8


class Summaries:
    def __init__(
        self, built: BuiltTask, step: TrainStep, board: TensorBoard, with_graph: bool
    ) -> None:
        self._built = built
        self._step = step
        self._board = board
        self._with_graph = with_graph

    @property
    def has_pictures(self) -> bool:
        task = type(self._built.task)
        return (task.pictures, task.histograms) != (Task.pictures, Task.histograms)

    def write(self, summary: Callable[[Controller], None], run: Controller) -> None:
        """A collective, within which rank 0 calls one of the three methods below."""
        with run.paused("writing summaries"):
            run.claim.on_rank_0(partial(summary, run))
            self._board.flush()

    def introduction(self, run: Controller) -> None:
        step, summary = run.progress.step, model_summary(self._built.inventory)
        self._board.text(step, "config", resolved_text(run.claim.config))
        self._board.model(step, summary)
        if self._with_graph and self._step.graph is not None:
            self._board.graph(step, self._step.graph)

    def histograms(self, run: Controller) -> None:
        step, state = run.progress.step, self._built.state
        for key in self._built.inventory.weights:
            self._board.histogram(step, f"weights/{key}", state.view(MODEL + key))
        for tag, gradient in self._step.last_gradients():
            self._board.histogram(step, f"gradients/{tag}", gradient)

    def pictures(self, run: Controller) -> None:
        images: defaultdict[str, list[np.ndarray]] = defaultdict(list)
        values: defaultdict[str, list[np.ndarray]] = defaultdict(list)
        with self._built.update.average.in_place():
            for batch in self._fixed_batches:
                pictures, histograms = self._draw(batch)
                for name, tensor in pictures.items():
                    images[name].extend(np.atleast_1d(tensor.numpy()))
                for name, tensor in histograms.items():
                    values[name].append(tensor.numpy().reshape(-1))
        for name in (*images, *values):
            if not NAME.fullmatch(name):
                raise ApiError(f"{name!r} cannot name a picture; use letters, digits and _")
        for name, each in images.items():
            self._board.pictures(run.progress.step, name, each)
        for name, each in values.items():
            self._board.histogram(run.progress.step, name, np.concatenate(each))

    @cached_property
    def _feed(self) -> Feed:
        return self._built.pictured_feed()

    @cached_property
    def _fixed_batches(self) -> list[Nest]:
        positions = np.arange(min(PICTURED_EXAMPLES, self._feed.count))
        plan = positions[:, None] if self._feed.varying else positions[None]
        return list(self._feed.batches(plan, plan.shape[1]))

    @cached_property
    def _draw(self) -> Any:
        task, seeds = self._built.task, self._built.scoring_seeds

        def draw(batch: Nest) -> Nest:
            seeds.reseed(tf.constant(0), tf.constant(0))  # the same noise in every picture
            return [dict(call_user(hook, batch)) for hook in (task.pictures, task.histograms)]

        rows = len(tf.nest.flatten(self._fixed_batches[0])[0])
        return graph(draw).get_concrete_function(self._feed.spec(rows))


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
