"""What rank 0 shows besides scores. None of it reads training batches or moves a weight."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from ringleader.configs.loader import resolved_text
from ringleader.trainer.actions.samples import Samples
from ringleader.trainer.building.built_task import BuiltTask
from ringleader.trainer.checkpoint.naming import Inventory
from ringleader.trainer.checkpoint.snapshot import MODEL
from ringleader.trainer.claim import Claim
from ringleader.trainer.controller import Controller
from ringleader.trainer.step.train_step import TrainStep
from ringleader.trainer.tracking.task_hooks import Guarded
from ringleader.trainer.tracking.tensorboard.board import TensorBoard


class Summaries:
    def __init__(
        self, built: BuiltTask, step: TrainStep, board: TensorBoard, claim: Claim, with_graph: bool
    ) -> None:
        self._built = built
        self._step = step
        self._board = board
        self._with_graph = with_graph
        self._samples = Samples(built, claim.config.validation.examples)
        self._texts = Guarded("texts", claim.warn)

    @property
    def has_pictures(self) -> bool:
        return self._samples.has_pictures or self._samples.has_texts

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
        step = run.progress.step
        with self._built.update.average.in_place():
            if self._samples.has_pictures:
                self._write_pictures(step)
            if self._samples.has_texts:
                self._texts.call(step, self._write_texts, step)

    def _write_pictures(self, step: int) -> None:
        images, values = self._samples.pictures()
        for name, each in images.items():
            self._board.pictures(step, name, each)
        for name, each in values.items():
            self._board.histogram(step, name, np.concatenate(each))

    def _write_texts(self, step: int) -> None:
        for name, each in self._samples.texts().items():
            self._board.texts(step, name, each)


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
