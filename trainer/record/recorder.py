"""The one place that decides who writes: rank 0 gets a real recorder, the others an inert one."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ringleader.cluster.protocol import Exit
from ringleader.cluster.run.folder import RunFolder
from ringleader.cluster.run.records import Manifest
from ringleader.cluster.run.tables import Row
from ringleader.configs.schema import Config
from ringleader.trainer.comm.world import World

if TYPE_CHECKING:
    from ringleader.trainer.record.writers import Writers
    from ringleader.trainer.state.variables import State


@dataclass(frozen=True)
class Earlier:
    """What all ranks must know of earlier attempts before TensorFlow starts."""

    complete: bool = False
    threads: int | None = None
    xla: bool | None = None


class Recorder:
    """Ranks 1 and up: they never read the run's record, and never write it."""

    def __init__(self, world: World) -> None:
        self._world = world

    def claim(self) -> Earlier | None:
        """Take the run folder, or refuse to."""
        return None

    def release(self) -> None:
        pass

    def restore(self, state: "State", examples: Mapping[str, int]) -> Manifest | None:
        """Load the newest whole checkpoint, if there is one."""
        return None

    def restore_best(self, state: "State") -> int | None:
        """Load the best checkpoint, and return its step."""
        return None

    def begin(self, step: int, resumed: bool, facts: Mapping[str, Any]) -> None:
        """Record a new attempt, and rewind the tables and summaries to where it starts."""

    def say(self, text: str) -> None:
        pass

    def warn(self, text: str) -> None:
        self.say(f"warning: {text}")

    def progress(self, step: int, fraction: float) -> None:
        """Called after every step."""

    def row(self, split: str, position: Row, scores: Row, note: str = "") -> None:
        pass

    def throughput(
        self, step: int, recent: float, overall: float, seconds: Mapping[str, float]
    ) -> None:
        """Examples a second since the last call and in the whole attempt."""

    def alone(self, work: Callable[[], int]) -> int | None:
        """Do what only rank 0 can, such as reading a file that only it may see."""
        return None

    def summarise(self, write: Callable[["Writers"], None]) -> None:
        pass

    def save(self, state: "State", manifest: Manifest) -> None:
        """A collective: these ranks vouch for their replica while rank 0 copies its own."""
        from ringleader.trainer.state.snapshot import digests

        self._world.gather(digests(state))

    def salvage(self) -> None:
        """Before a failure ends the job, give a save that is under way a little time."""

    def end(self, how: Exit, reason: str | None) -> None:
        """Wait for the last save, and record the outcome."""


def make_recorder(world: World, folder: RunFolder, config: Config) -> Recorder:
    if world.rank:
        return Recorder(world)
    from ringleader.trainer.record.chief import ChiefRecorder

    return ChiefRecorder(world, folder, config)
