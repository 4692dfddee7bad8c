"""A run's course: the mathematics with which it began, and its amendments since.

A checkpoint tells which amendments made its weights, and run.json which lie ahead of it. So going
back to an older checkpoint, or the loss of either file, cannot change the course in silence.
"""

from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any

from ringleader.cluster.run.json_record import DamagedRecord, Record
from ringleader.cluster.run.records import MANIFEST, Amendment, Manifest, RunRecord
from ringleader.configs.amendable import changes, inherited, spelt
from ringleader.configs.identity import Mathematics

KEY = "course"  # among the values of a manifest, once the run is amended


class Course(Record):
    begun: Mathematics
    amendments: list[Amendment] = []  # by step, at most one at each

    @classmethod
    def of(cls, run: RunRecord, newest: Manifest | None) -> "Course":
        """As seen from the checkpoint from which the run goes on."""
        if newest is None:
            return cls(begun=run.mathematics)
        behind = cls.behind(newest)
        ahead = [x for x in run.amendments if x.step >= newest.step]
        return cls(begun=run.mathematics, amendments=(behind.amendments if behind else []) + ahead)

    @classmethod
    def behind(cls, manifest: Manifest) -> "Course | None":
        with suppress(KeyError, DamagedRecord):
            return cls.parse(manifest.values[KEY], Path(MANIFEST)).before(manifest.step)
        return None

    @property
    def stages(self) -> list[Mathematics]:
        return [self.begun, *(amendment.mathematics for amendment in self.amendments)]

    @property
    def latest(self) -> Mathematics:
        return self.stages[-1]

    def before(self, step: int) -> "Course":
        return Course(begun=self.begun, amendments=[x for x in self.amendments if x.step < step])

    def amended(self, step: int, mathematics: Mathematics) -> "Course":
        """It takes the place of any amendment from this step on."""
        course = self.before(step)
        new = (
            [] if mathematics == course.latest else [Amendment(step=step, mathematics=mathematics)]
        )
        return Course(begun=self.begun, amendments=course.amendments + new)

    def examples_at(self, step: int, batch_size: int) -> int:
        """How many examples so many steps take. `batch_size` is the latest."""
        examples = step * batch_size
        for at, changed in self._changes:
            was, now = changed.get("train.batch_size", (0, 0))
            examples += (was - now) * min(step, at)
        return examples

    def listed(self) -> list[dict[str, Any]]:
        """The amendments as the status JSON has them."""
        return [
            {
                "step": step,
                "settings": {key: now for key, (_, now) in changed.items()},
                "was": {key: was for key, (was, _) in changed.items()},
            }
            for step, changed in self._changes
        ]

    def state(self) -> dict[str, Any]:
        return {KEY: self.model_dump(mode="json")} if self.amendments else {}

    @cached_property
    def _changes(self) -> list[tuple[int, dict[str, tuple[Any, Any]]]]:
        steps = zip(self.amendments, pairwise(self.stages), strict=True)
        return [
            (amendment.step, changes(inherited(was, now), inherited(now, was)))
            for amendment, (was, now) in steps
        ]


def describe(amendment: Mapping[str, Any]) -> str:
    """One of `Course.listed`, for people."""
    was, settings = amendment["was"], amendment["settings"]
    each = (f"{key} from {spelt(was[key])} to {spelt(now)}" for key, now in settings.items())
    return f"at step {amendment['step']}: {', '.join(each) or 'the same values, given anew'}"
