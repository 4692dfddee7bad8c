"""A CSV file for each split, under metrics/."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from ringleader.cluster.run.folder import RunFolder
from ringleader.cluster.run.table_writing import Table
from ringleader.cluster.run.tables import Row
from ringleader.trainer.tracking.tracker import Tracker
from ringleader.trainer.tracking.writers import Writers


class CsvTracker(Tracker):
    def __init__(self, folder: RunFolder, splits: Sequence[str], writers: Writers) -> None:
        self._folder = folder
        self._splits = splits
        self._writers = writers

    def rewind(self, step: int) -> None:
        for table in map(self._table, self._splits):
            self._writers.put(table.path, partial(table.rewind, step), durable=True)

    def log(self, split: str, position: Row, scores: Row, best: bool) -> None:
        table = self._table(split)
        self._writers.put(table.path, partial(table.append, position | scores), durable=True)

    def _table(self, split: str) -> Table:
        return Table(self._folder.table(split), self._set_aside)

    def _set_aside(self, path: Path) -> None:
        place = self._folder.move_aside(path, "table")
        self._writers.warn(
            f"{path} is not as Ringleader left it; it goes on with the rows that could be read, "
            f"and the file is kept as {place}"
        )
