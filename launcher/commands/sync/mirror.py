"""Keeping one run of a tracker equal to one run's folder.

MLflow cannot delete a point, and W&B's rewind is a preview that not every server has. So the
tracker's run is replaced when it holds what is no longer true: at once after an amendment, and
otherwise when training has passed the redone steps with other scores. A copy of a folder shares
the tracker's run until the two differ.
"""

from contextlib import ExitStack

from ringleader.cluster.files import cache_folder, locked
from ringleader.configs.errors import WorkError
from ringleader.configs.units import counted
from ringleader.launcher.commands.sync.source import SourceRun, digest
from ringleader.launcher.commands.sync.tracker import Copy, Mark, TrackerClient


class Mirror:
    """It adds what is new. If what was sent no longer holds, it replaces the tracker's run."""

    def __init__(self, tracker: TrackerClient, key: str) -> None:
        self._tracker = tracker
        self._copy: Copy | None = None
        self._path = ""
        self._exits = ExitStack()
        lock = cache_folder("sync", digest((tracker.destination, key)))
        self._exits.enter_context(locked(lock, on_wait=_refuse_second_sync))

    def update(self, source: SourceRun) -> str | None:
        """Returns what was done, in words, or None if there was nothing to do."""
        if source.outcome["path"] != self._path:  # a copy of the folder has the same key
            self._let_go()
            self._path = source.outcome["path"]
        copy = self._copy = self._copy or self._find(source)
        news = []
        if not copy:
            copy = self._copy = self._tracker.create(source, replaced=None)
        elif (holds := source.continues(copy.mark.begun)) and copy.mark == _mark(source, copy.mark):
            return None
        elif why := _outdated(copy, source, holds):
            self._let_go()
            old, copy = copy, self._tracker.create(source, replaced=copy)
            self._copy = copy
            news += [f"replaced, since {why}"]
            news += [f"the old one is kept as {old.place}"] if old.retire(source) else []
        elif not holds:
            copy.note(copy.mark.model_copy(update={"facts": ""}))
            copy.describe(source)
            return f"sent its state; it redoes steps up to {copy.mark.begun.step}, which were sent"
        before, after = copy.mark, _mark(source, copy.mark)
        end = after.done
        rows, pictures = source.rows_after(before.done), source.pictures_between(before.done, end)
        copy.note(Mark(reached=source.reached, begun=end, done=before.done))
        copy.add_rows(source, rows)
        copy.describe(source)
        for picture in pictures:
            copy.add_picture(picture)
        copy.note(after)
        texts = sum(picture.is_text for picture in pictures)
        counts = {"row": len(rows), "picture": len(pictures) - texts, "text": texts}
        sent = ", ".join(counted(n, what) for what, n in counts.items() if n)
        return "; ".join([*news, f"sent {sent or 'its state'}"])

    @property
    def place(self) -> str:
        return self._copy.place if self._copy else ""

    def close(self) -> None:
        with self._exits:
            self._let_go()

    def _find(self, source: SourceRun) -> Copy | None:
        """The one that this folder left most recently. Others belong to copies of the folder."""
        by_moment: dict[tuple[int, int], list[Copy]] = {}
        for copy in self._tracker.find(source.key):
            if moment := source.passed(*copy.mark.reached):
                by_moment.setdefault(moment, []).append(copy)
        if not by_moment:
            return None
        found, *twins = by_moment[max(by_moment)]
        for twin in twins:  # made at once by two hosts that share no lock
            twin.retire(source)
        return found

    def _let_go(self) -> None:
        copy, self._copy = self._copy, None
        if copy:
            copy.close()


def _mark(source: SourceRun, before: Mark) -> Mark:
    """What the tracker's run holds once it is up to date."""
    whole, facts = source.whole(before.begun), digest((source.settings, source.outcome))
    return Mark(reached=source.reached, begun=whole, done=whole, facts=facts)


def _outdated(copy: Copy, source: SourceRun, holds: bool) -> str | None:
    if not (holds or source.may_continue(copy.mark.begun)):
        return "steps that were sent have been rolled back or changed"
    return copy.obstacle(source)


def _refuse_second_sync() -> None:
    raise WorkError("another `ringleader sync` is sending it there; let that go on, or end it")
