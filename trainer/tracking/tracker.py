"""Tracker: what a run tells whatever records it. Only rank 0 has any, so none may communicate."""

from ringleader.cluster.protocol import Exit
from ringleader.cluster.run.records import AttemptRecord
from ringleader.cluster.run.tables import Row
from ringleader.trainer.tracking.timing import Throughput


class Tracker:
    """A tracker overrides what concerns it. It leaves all writing to `Writers`."""

    def begin(self, attempt: AttemptRecord, resumed: bool) -> None:
        """An attempt begins."""

    def rewind(self, step: int) -> None:
        """Forget all that came after this step, which is -1 for a new run. It follows `begin`."""

    def progress(self, step: int, fraction: float) -> None:
        """After every step: how much of the run's length is done."""

    def log(self, split: str, position: Row, scores: Row, best: bool) -> None:
        """A row. After a resume, the last one may come again."""

    def throughput(self, step: int, throughput: Throughput) -> None:
        """Before each row of the training log, and at the end."""

    def saved(self, step: int) -> None:
        """This step's checkpoint is on the disk."""

    def end(self, step: int, how: Exit, reason: str | None) -> None:
        """The attempt is over, and its last save is on the disk. The last tracker ends first."""
