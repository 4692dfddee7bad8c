"""The last rows of the tables, which every rank keeps in case rank 0 dies before it writes them."""

from collections import deque
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from ringleader.cluster.run.folder import RunFolder
from ringleader.cluster.run.json_record import restored_number
from ringleader.cluster.run.tables import Row, last_row

_KEY = "rows"  # among a rescued manifest's values
_MOST = 200


class Entry(NamedTuple):
    split: str
    position: Row
    scores: Row
    best: bool


class RecentRows(deque[Entry]):
    def __init__(self) -> None:
        super().__init__(maxlen=_MOST)

    def state(self, step: int) -> dict[str, Any]:
        return {_KEY: [list(entry) for entry in self if entry.position["step"] <= step]}


def missing_rows(folder: RunFolder, values: Mapping[str, Any]) -> Iterator[Entry]:
    """Those of a rescued manifest that come after the end of their table."""
    entries = [Entry(*saved) for saved in values.get(_KEY, ())]
    ends = {split: last_row(folder.table(split)) for split in {x.split for x in entries}}
    for entry in entries:
        if not (end := ends[entry.split]) or entry.position["step"] > end["step"]:
            scores = {name: restored_number(x) for name, x in entry.scores.items()}
            yield entry._replace(scores=scores)
