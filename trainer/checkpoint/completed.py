"""The state after the last completed step, as a second thread sees it while the first is stuck."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ringleader.trainer.checkpoint.snapshot import Digests, Viewable


class CannotRescue(Exception):
    """Its text completes "the last completed step was not saved (...)"."""


@dataclass(frozen=True)
class Completed:
    step: int
    state: Viewable  # as rank 0 had it after that step
    # A copy of `state` is whole if the step and this are the same before it and after it.
    version: Hashable = None
    values: Mapping[str, Any] = field(default_factory=dict)  # they join the manifest's
    examples: int | None = None  # trained on by then, if not a whole batch in each step


# It never communicates. It gives None while the state is changing, and may raise CannotRescue.
LastCompleted = Callable[[], Completed | None]


@dataclass(frozen=True)
class Overlay:
    """A state, some of whose values are to be found elsewhere."""

    base: Viewable
    instead: Mapping[str, Callable[[], np.ndarray]]

    @property
    def replicated(self) -> set[str]:
        return self.base.replicated

    @property
    def variables(self) -> Mapping[str, object]:
        return self.base.variables

    def view(self, key: str) -> np.ndarray:
        return self.instead[key]() if key in self.instead else self.base.view(key)

    def checksums_on_gpu(self) -> Digests:
        return {}
