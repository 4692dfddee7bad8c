"""Where every second of a run's launches went, and how many steps had to be done again.

The whole is what the launcher or the batch script measured. The ranks book the work that they
complete. What is left lies before or after that work: it is start-up, or else recovery if it falls
between a failure and the first step after it.
"""

import math
from collections import defaultdict
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from ringleader.cluster.run.folder import RunFolder
from ringleader.cluster.run.history import History, Launch
from ringleader.cluster.run.records import WORK, AttemptRecord
from ringleader.cluster.run.rescue import rescued_step
from ringleader.cluster.supervision.summaries import summary_of

START_UP, REDONE, RECOVERY = "start-up", "redone work", "recovery"
CAUSES = (START_UP, *WORK, REDONE, RECOVERY)


@dataclass(frozen=True)
class Account:
    """What the records cannot tell is None."""

    steps_redone: int | None = None
    seconds: dict[str, float] | None = None  # by cause
    queue_seconds: float | None = None

    @property
    def goodput(self) -> float | None:
        """The share of the time that went to steps which were kept."""
        whole = sum(self.seconds.values()) if self.seconds else 0
        return self.seconds["training"] / whole if self.seconds and whole else None


class _Work(NamedTuple):
    attempt: AttemptRecord
    steps_redone: int
    seconds: dict[str, float]  # by WORK, and REDONE


def account_for(folder: RunFolder, history: History, live: str | None = None) -> Account:
    """`live` names the launch that is going on. It counts as far as rank 0's last record."""
    records = [launch.record for launch in history.launches if launch.record]
    waits = [record.queued for record in records if record.queued is not None]
    queued = sum(waits) if waits else None
    attempts = [attempt for fit in history.fits for attempt in fit]
    if not attempts or any(x.exit is None and not x.timesheet for x in attempts):
        return Account(queue_seconds=queued)
    books = _Books(folder, history, live)
    seconds = books.seconds() if all(x.timesheet for x in attempts) else None
    return Account(books.steps_redone, seconds, queued)


class _Books:
    def __init__(self, folder: RunFolder, history: History, live: str | None) -> None:
        self._launches = {launch.id: launch for launch in history.launches}
        self._live = live
        self._summary = cache(lambda name: summary_of(folder, self._launches[name]))
        self._work: defaultdict[str, list[_Work]] = defaultdict(list)  # by launch
        for number, attempts in enumerate(history.fits, 1):
            kept, found = self._kept_of_last(folder.fit(number), attempts[-1]), []
            for attempt in reversed(attempts):
                found.append(self._work_of(attempt, kept))
                kept = min(kept, attempt.first_step)
            for work in reversed(found):
                self._work[work.attempt.launch].append(work)

    @property
    def steps_redone(self) -> int:
        return sum(work.steps_redone for launch in self._work.values() for work in launch)

    def seconds(self) -> dict[str, float]:
        spent, recovering = dict.fromkeys(CAUSES, 0.0), False
        for launch in self._launches.values():
            works, live = self._work[launch.id], launch.id == self._live
            spent[START_UP] += launch.record.prepared if launch.record else 0.0
            if works:
                failed = works[-1].attempt.exit is None and not live
                before, after = _around(launch, works, live)
                spent[RECOVERY if recovering else START_UP] += before
                spent[RECOVERY if failed else START_UP] += after
                for cause, seconds in (item for work in works for item in work.seconds.items()):
                    spent[RECOVERY if recovering and cause == "compile" else cause] += seconds
                recovering = failed
            elif not live:
                summary = self._summary(launch.id)
                if not (summary.failure and summary.failure.kind == "busy"):  # beside another
                    spent[RECOVERY if recovering else START_UP] += launch.seconds
                    recovering |= bool(summary.failure and not summary.failure.is_refusal)
        return {cause: round(seconds, 3) for cause, seconds in spent.items()}

    def _kept_of_last(self, fit: RunFolder, last: AttemptRecord) -> float:
        if last.exit is not None or last.launch == self._live:
            return math.inf
        return max(last.first_step, rescued_step(fit) or 0, *fit.checkpoint_steps()[-1:])

    def _work_of(self, attempt: AttemptRecord, kept: float) -> _Work:
        """`kept`: the step from which the run went on, or will."""
        step, booked = attempt.step, attempt.timesheet
        is_last = attempt is self._launches[attempt.launch].attempt
        if attempt.exit is None and attempt.launch != self._live and is_last:
            summary = self._summary(attempt.launch)
            if summary.step >= step:
                step, booked = summary.step, summary.timesheet
        redone = max(0, step - max(int(min(kept, step)), attempt.first_step))
        # Each step is taken to have cost the same, but for the first, which is booked as compile.
        share = min(1.0, redone / max(1, step - attempt.first_step - 1))
        seconds = {work: max(0.0, booked.get(work, 0.0)) for work in WORK}
        seconds[REDONE] = share * (seconds["training"] + seconds["input"])
        seconds["training"] *= 1 - share
        seconds["input"] *= 1 - share
        return _Work(attempt, redone, seconds)


def _around(launch: Launch, works: list[_Work], live: bool) -> tuple[float, float]:
    """The launch's unbooked seconds, before its last attempt began and after its last work."""
    last, record = works[-1].attempt, launch.record
    *earlier, own = (sum(work.seconds.values()) for work in works)
    # From another host, all that rank 0 knows is the age of its own process.
    start = record.started if record and [record.host] == last.hosts[:1] else last.started
    before = max(0.0, (last.restored or start) - start - sum(earlier))
    if live:
        return before, 0.0
    unbooked = max(0.0, launch.seconds - sum(earlier) - own)
    return min(before, unbooked), max(0.0, unbooked - before)
