"""When a checkpoint is due, what its manifest says, and each rank's part in saving it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from ringleader.cluster.run.records import Manifest
from ringleader.cluster.run.tables import Row
from ringleader.configs.schema import CheckpointSettings
from ringleader.trainer.checkpoint.completed import CannotRescue
from ringleader.trainer.checkpoint.snapshot import digests
from ringleader.trainer.checkpoint.store import CheckpointStore, Saveable
from ringleader.trainer.control.periodic import Timer
from ringleader.trainer.control.progress import TrainingProgress
from ringleader.trainer.distributed.world import World

# For `checkpoint.every: auto`.
_SHARE_OF_TIME = 0.01
_SHORTEST_SECONDS, _LONGEST_SECONDS = 60.0, 600.0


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
        every = None if isinstance(settings.every, str) else settings.every
        self._save = Timer(progress, every, progress.step if start.warm_started else None)
        self._is_auto = settings.every == "auto"
        self._next_auto = progress.seconds + _SHORTEST_SECONDS
        self._keep = Timer(progress, settings.keep_every)
        self._last = start.manifest if start.resumed else None
        self._scores = {start.manifest.step: start.manifest.scores}
        self._best_step: int | None = None
        self._replaced = False
        # The last save, if that is a best or permanent one, which no later one can replace.
        self.last_lasting: Manifest | None = None
        self.on_lasting: Callable[[Manifest], None] = lambda _: None

    @property
    def due(self) -> bool:
        auto = self._is_auto and self._progress.seconds >= self._next_auto
        return auto or self._save.due or self._keep.due

    @property
    def has_this_step(self) -> bool:
        return self._last is not None and self._last.step == self._progress.step

    def request(self) -> None:
        self._save.at = self._progress.step

    def note_scores(self, scores: Row, place: int | None) -> None:
        """A step whose `place` is among the best is saved."""
        self._scores = {self._progress.step: scores}
        if place is not None and place < self._keep_best:
            self._best_step = self._progress.step
            self.request()

    def manifest(self, at: TrainingProgress, values: Mapping[str, Any]) -> Manifest:
        if self._replaced:
            raise CannotRescue("the test had replaced the weights")
        was_permanent = self._last and self._last.step == at.step and self._last.permanent
        return Manifest(
            step=at.step,
            position=at.examples,
            elapsed=at.seconds,
            scores=self._scores.get(at.step, {}),
            permanent=self._keep.is_due(at) or bool(was_permanent),
            values={**self._lasting, **values},
        )

    def save(self, values: Mapping[str, Any]) -> None:
        """A collective: the others vouch for their replicas while rank 0 copies its own.

        The copy is written in the background; see `collect`.
        """
        self._last = manifest = self.manifest(self._progress, values)
        self._save.reset()
        self._keep.reset()
        if self._store:
            self._store.copy(self._state)
            self._store.write(manifest, self._world.gather(dict[str, int]())[1:])
        else:
            self._world.gather(digests(self._state))
        if manifest.permanent or manifest.step == self._best_step:
            self.on_lasting(manifest)
            self.last_lasting = manifest
        else:
            self.last_lasting = None

    def note_pause(self, seconds: float) -> None:
        """A collective: how long the last save held up this rank."""
        longest = self._world.highest(round(seconds * 1000)) / 1000
        interval = min(max(longest / _SHARE_OF_TIME, _SHORTEST_SECONDS), _LONGEST_SECONDS)
        self._next_auto = self._progress.seconds + interval

    def collect(self, wait: bool) -> Manifest | None:
        """On rank 0, the save that has ended since the last call. Its error is raised here."""
        return self._store.finished(wait) if self._store else None

    def load_best(self) -> int | None:
        """A collective: rank 0 loads the best checkpoint, if there is one. Returns its step."""
        self._replaced = True
        return self._world.broadcast(self._store.load_best(self._state) if self._store else None)
