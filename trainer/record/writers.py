"""Each split's table and event file, rewound together so that every step shows once."""

from ringleader.cluster.folder import RunFolder
from ringleader.cluster.tables import Row, Table
from ringleader.trainer.record.events import Events


class Writers:
    def __init__(self, folder: RunFolder, last_step: int) -> None:
        self._folder = folder
        self._last_step = last_step
        self._tables = {p.stem: Table(p, last_step) for p in folder.metrics.glob("*.csv")}
        self._events = {p.name: Events(p, last_step) for p in folder.tensorboard.glob("*/")}

    def row(self, split: str, position: Row, scores: Row) -> None:
        if split not in self._tables:
            self._tables[split] = Table(self._folder.table(split), self._last_step)
        self._tables[split].append(position | scores)
        self.events(split).scalars(int(position["step"]), scores)

    def events(self, split: str) -> Events:
        if split not in self._events:
            self._events[split] = Events(self._folder.tensorboard / split, self._last_step)
        return self._events[split]
