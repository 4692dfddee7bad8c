"""The training metrics since the last row of the log."""

from collections.abc import Mapping
from typing import Any

from ringleader.cluster.run.tables import Row
from ringleader.trainer.tracking.means import COUNTED, Means, Sums


class LogWindow:
    def __init__(self, saved: Mapping[str, Any]) -> None:
        """`saved` holds the `state` of an earlier attempt's window, if there was one."""
        self._means = Means(saved.get("window"))
        self._latest: Row = dict(saved.get("latest", {}))

    def add(self, sums: Sums, latest: Row) -> None:
        """`sums` are averaged; of `latest`, such as the learning rate, the last value stands."""
        self._means.add({name: x for name, x in sums.items() if name != COUNTED})
        self._latest |= latest

    def take(self) -> Row:
        """The window's row, which is empty if it holds no step. A new window begins."""
        means, self._means = self._means, Means()
        return means.result() | self._latest if means.sums else {}

    def state(self) -> dict[str, Any]:
        return {"window": dict(self._means.sums), "latest": dict(self._latest)}
