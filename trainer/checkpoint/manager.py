"""When a checkpoint is due, what its manifest says, and each rank's part in saving it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ringleader.cluster.run.records import Manifest
from ringleader.cluster.run.tables import Row
from ringleader.configs.schema import CheckpointSettings
from ringleader.trainer.checkpoint.snapshot import digests
from ringleader.trainer.checkpoint.store import CheckpointStore, Saveable
from ringleader.trainer.control.periodic import Timer
from ringleader.trainer.control.progress import TrainingProgress
from ringleader.trainer.distributed.world import World


@dataclass(frozen=True)
class StartingPoint:
    manifest: Manifest  # for a new run, one that is only its position
    resumed: bool = False
    warm_started: bool = False


class CheckpointManager:
    def __init__(
        self,
        settings: CheckpointSettings,
        world: World,
        state: Saveable,
        store: CheckpointStore | None,
        progress: TrainingProgress,
        start: StartingPoint,
        lasting: Mapping[str, Any] | None = None,
    ) -> None:
        """Only rank 0 has a `store`."""
        self._world, self._state, self._store, self._progress = world, state, store, progress
        self._lasting = dict(lasting or {})
        self._keep_best = settings.keep_best
        self._save = Timer(progress, settings.every, progress.step if start.warm_started else None)
        self._keep = Timer(progress, settings.keep_every)
        self._last = start.manifest if start.resumed else None
        self._scores = {start.manifest.step: start.manifest.scores}

    @property
    def due(self) -> bool:
        return self._save.due or self._keep.due

    @property
    def has_this_step(self) -> bool:
        return self._last is not None and self._last.step == self._progress.step

    def request(self) -> None:
        self._save.at = self._progress.step

    def note_scores(self, scores: Row, place: int | None) -> None:
        """A step whose `place` is among the best is saved."""
        self._scores = {self._progress.step: scores}
        if place is not None and place < self._keep_best:
            self.request()

    def save(self, values: dict[str, Any]) -> None:
        """A collective: the others vouch for their replicas while rank 0 copies its own.

        The copy is written in the background; see `collect`.
        """
        progress, last = self._progress, self._last if self.has_this_step else None
        self._last = Manifest(
            step=progress.step,
            position=progress.examples,
            elapsed=progress.seconds,
            scores=self._scores.get(progress.step, {}),
            permanent=self._keep.due or (last is not None and last.permanent),
            values=self._lasting | values,
        )
        self._save.reset()
        self._keep.reset()
        if self._store:
            self._store.copy(self._state)
            self._store.write(self._last, self._world.gather(dict[str, int]())[1:])
        else:
            self._world.gather(digests(self._state))

    def collect(self, wait: bool) -> Manifest | None:
        """On rank 0, the save that has ended since the last call. Its error is raised here."""
        return self._store.finished(wait) if self._store else None

    def load_best(self) -> int | None:
        """A collective: rank 0 loads the best checkpoint, if there is one. Returns its step."""
        return self._world.broadcast(self._store.load_best(self._state) if self._store else None)
