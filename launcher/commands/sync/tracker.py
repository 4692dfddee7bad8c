"""What `sync` needs of a tracker. None can take a point back, so none is asked to."""

import re
from typing import Protocol

from pydantic import BaseModel

from ringleader.cluster.run.tables import Row
from ringleader.launcher.commands.sync.source import Extent, Picture, SourceRun

DEFAULT_PROJECT = "ringleader"
SUPERSEDED = "superseded"


class Mark(BaseModel):
    """What a tracker's run holds. It is kept with that run, and never in the run folder."""

    reached: tuple[str, int] = ("", 0)  # as of the SourceRun
    begun: Extent = Extent()  # noted before sending: no more than this can have arrived
    done: Extent = Extent()  # noted afterwards
    facts: str = ""  # a digest of the settings and the outcome


class Copy(Protocol):
    """A run in a tracker."""

    mark: Mark

    @property
    def place(self) -> str:
        """Where the user finds it."""

    def obstacle(self, source: SourceRun) -> str | None:
        """Why it cannot be added to, although the folder only continues it."""

    def note(self, mark: Mark) -> None: ...

    def add_rows(self, source: SourceRun, rows: list[tuple[str, Row]]) -> None: ...

    def add_picture(self, picture: Picture) -> None: ...

    def describe(self, source: SourceRun) -> None:
        """Send the settings and the outcome."""

    def close(self) -> None: ...

    def retire(self, source: SourceRun) -> bool:
        """Make `find` pass it over. Returns whether it is kept, as it may hold the user's work."""


class TrackerClient(Protocol):
    destination: str

    def find(self, key: str) -> list[Copy]:
        """Those that `create` made for this key, in an order on which all hosts agree."""

    def create(self, source: SourceRun, replaced: Copy | None) -> Copy:
        """An empty run, with the name, notes and tags of the one that it replaces."""


def without_password(text: str) -> str:
    """A tracker's address may hold one, and its client's errors repeat that."""
    return re.sub(r"(?<=://)[^/\s]*@", "", text)
