"""A task's pictures, histograms and texts, always of the same few examples."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import tensorflow as tf

from ringleader.configs.errors import ApiError
from ringleader.configs.fields import NAME
from ringleader.trainer.building.built_task import BuiltTask
from ringleader.trainer.data.feed import Feed
from ringleader.trainer.data.order import Positions
from ringleader.trainer.data.sources.source import Nest
from ringleader.trainer.task import defines, hook
from ringleader.trainer.tracing import call_user, graph
from ringleader.trainer.tracking.tensorboard.texts import strings

EXAMPLES = 8

Arrays = dict[str, list[np.ndarray]]


class Samples:
    def __init__(self, built: BuiltTask, scored: int | None) -> None:
        """Of a stream, validation reads the first `scored` examples, or all."""
        self._built, self._scored = built, scored
        self.has_pictures = any(defines(built.task, x) for x in ("pictures", "histograms"))
        self.has_texts = hook(built.task, "texts") is not None

    def pictures(self) -> tuple[Arrays, Arrays]:
        """And the values of the histograms."""
        images: Arrays = defaultdict(list)
        values: Arrays = defaultdict(list)
        for batch in self._batches:
            pictures, histograms = self.traced(batch)
            for name, tensor in pictures.items():
                images[name].extend(np.atleast_1d(tensor.numpy()))
            for name, tensor in histograms.items():
                values[name].append(tensor.numpy().reshape(-1))
        return images, values

    def texts(self) -> dict[str, list[str]]:
        """Not traced, since a tokenizer is plain Python."""
        found: dict[str, list[str]] = defaultdict(list)
        for batch in self._batches:
            self._reseed()
            texts = self._built.task.texts(tf.nest.map_structure(tf.identity, batch))
            if not isinstance(texts, Mapping):
                raise ApiError(f"texts() must return a dict, not {type(texts).__name__}")
            _check_names(texts, "text")
            for name, value in texts.items():
                found[name] += strings(name, value)
        return found

    @cached_property
    def traced(self) -> Any:
        task = self._built.task

        def draw(batch: Nest) -> Nest:
            self._reseed()
            drawn = [dict(call_user(x, batch)) for x in (task.pictures, task.histograms)]
            _check_names([*drawn[0], *drawn[1]], "picture")
            return drawn

        return graph(draw).get_concrete_function(self._feed.spec(self._plan.shape[1]))

    def _reseed(self) -> None:
        """The same noise every time."""
        self._built.scoring_seeds.reseed(tf.constant(0), tf.constant(0))

    @cached_property
    def _feed(self) -> Feed:
        return self._built.pictured_feed()

    @cached_property
    def _plan(self) -> Positions:
        """A stream can only be read from its start, so no further than scoring reads it anyway."""
        feed, reach = self._feed, self._feed.count
        if not feed.indexed:
            is_scored = feed.split in self._built.splits.validation
            reach = min(reach, max(EXAMPLES, self._scored or reach) if is_scored else EXAMPLES)
        positions = spread(reach)
        return positions[:, None] if feed.varying else positions[None]

    @cached_property
    def _batches(self) -> list[Nest]:
        return list(self._feed.batches(self._plan, self._plan.shape[1]))


def spread(count: int) -> Positions:
    """One from each equal part, at uneven places, since classes may also take turns."""
    parts = min(EXAMPLES, count)
    edges = pairwise(count * number // parts for number in range(parts + 1))
    return np.array([a + (b - a) * (n * 618 % 1000) // 1000 for n, (a, b) in enumerate(edges)])


def _check_names(names: Iterable[object], kind: str) -> None:
    for name in names:
        if not (isinstance(name, str) and NAME.fullmatch(name)):
            raise ApiError(f"{name!r} cannot name a {kind}; use letters, digits and _")
