"""What must be the same on all ranks, such as the data given to `shard`, and a warning if not.

Noting something sends no message, so any rank and thread may. The notes go with the next step.
"""

import inspect
import os
import traceback
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import NamedTuple

import xxhash

_LIBRARIES = ("ringleader", "keras", "tf_keras", "tensorflow")
# A call that is made for every batch is compared only this often.
_MOST_CALLS = 1000


class CallSite(NamedTuple):
    stack: int  # the same on every rank that came here the same way
    line: str  # the script's, as in "train.py:12"

    @classmethod
    def here(cls) -> "CallSite":
        lines = [
            f"{os.path.basename(frame.f_code.co_filename)}:{number}"
            for frame, number in traceback.walk_stack(inspect.currentframe())
            if str(frame.f_globals.get("__name__")).partition(".")[0] not in _LIBRARIES
        ]
        stack = xxhash.xxh3_64_intdigest(repr(lines).encode())
        return cls(stack, lines[0] if lines else "an unknown line")


class Note(NamedTuple):
    key: Hashable
    digests: frozenset[int]  # two ranks agree if they have one in common, or neither has any
    complaint: str  # completes "ranks 0 and 1 ..."


class Agreement:
    def __init__(self, warn: Callable[[str], None]) -> None:
        self._warn = warn
        self._calls: Counter[int] = Counter()
        self._unsent: deque[Note] = deque()
        self._deferred: dict[Hashable, tuple[Callable[[], int | None], str]] = {}
        self._heard: dict[Hashable, dict[int, frozenset[int]]] = defaultdict(dict)

    def new_key(self, site: CallSite) -> Hashable | None:
        """What every rank calls this visit to the site; None once there have been too many."""
        self._calls[site.stack] += 1
        visit = self._calls[site.stack]
        return (site.stack, visit) if visit <= _MOST_CALLS else None

    def note(self, key: Hashable, digests: Iterable[int], complaint: str) -> None:
        self._unsent.append(Note(key, frozenset(digests), complaint))

    def defer(self, key: Hashable, digest: Callable[[], int | None], complaint: str) -> None:
        """For what the script may yet change before its next step. None is not compared."""
        self._deferred[key] = (digest, complaint)

    @property
    def has_notes(self) -> bool:
        return bool(self._unsent or self._deferred)

    def take(self, deferred: bool = True) -> list[Note]:
        """The notes that the other ranks have not had."""
        for key in list(self._deferred) if deferred else ():
            digest, complaint = self._deferred.pop(key)
            if (found := digest()) is not None:
                self.note(key, [found], complaint)
        return [self._unsent.popleft() for _ in range(len(self._unsent))]

    def compare(self, by_rank: Sequence[Sequence[Note]]) -> None:
        """A rank's note may come later than another's, or never."""
        complaints = {}
        for rank, notes in enumerate(by_rank):
            for note in notes:
                self._heard[note.key][rank] = note.digests
                complaints[note.key] = note.complaint
        for key, complaint in complaints.items():
            (first, own), *others = sorted(self._heard[key].items())
            if odd := [rank for rank, other in others if other != own and not other & own]:
                self._warn(f"ranks {first} and {odd[0]} {complaint}")
