"""A CSV file for each split, under metrics/."""

from collections.abc import Sequence

from ringleader.cluster.run.folder import RunFolder
from ringleader.cluster.run.ownership import own_tables
from ringleader.cluster.run.tables import Row, Table
from ringleader.trainer.tracking.tracker import Tracker


class CsvTracker(Tracker):
    def __init__(self, folder: RunFolder, splits: Sequence[str]) -> None:
        self._folder = folder
        self._splits = splits
        self._tables: dict[str, Table] = {}

    def rewind(self, step: int) -> None:
        paths = [path for path in own_tables(self._folder) if path.stem in self._splits]
        self._tables = {path.stem: Table(path, step) for path in paths}

    def log(self, split: str, position: Row, scores: Row, best: bool) -> None:
        if split not in self._tables:
            self._tables[split] = Table(self._folder.table(split), int(position["step"]))
        self._tables[split].append(position | scores)
