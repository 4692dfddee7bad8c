"""Whether all ranks come to a place, where some may instead be waiting out of sight.

A collective cannot be left once it is entered. So rank 0 calls the roll by single messages, and
decides within a time limit. A rank that it has not called may give up by itself.
"""

import time
from collections import Counter
from collections.abc import Callable, Hashable
from typing import Literal

from ringleader.trainer.distributed.world import World

_Word = Literal["who comes", "here", "all here", "off"]

_POLL_SECONDS = 0.001
_SILENT_SECONDS = 5.0
_SHORTEST_SECONDS = 1.0


class RollCall:
    def __init__(self, world: World) -> None:
        self._world = world
        self._visits: Counter[Hashable] = Counter()
        self._heard: Counter[tuple[Hashable, _Word]] = Counter()
        self._misses = 0  # times in a row that it has waited in vain

    def all_come(self, place: Hashable, seconds: float, say: Callable[[float], None]) -> bool:
        """The same answer on every rank that comes, however late. `say` is told of a long wait.

        Each wait in vain shortens the next, since a rank that works alone tends to go on doing so.
        """
        self._visits[place] += 1
        visit = (place, self._visits[place])
        limit = min(seconds, max(seconds * 0.25**self._misses, _SHORTEST_SECONDS))
        with self._world.heartbeat.waiting_for_others():
            came = (self._answer if self._world.rank else self._call)(visit, limit, say)
        if came:
            self._misses = 0
        return came

    def discard(self) -> None:
        """Some MPIs complain at their end of messages that nobody has read."""
        while self._world.collect():
            pass

    def _call(self, visit: Hashable, limit: float, say: Callable[[float], None]) -> bool:
        others, came = range(1, self._world.size), False
        for rank in others:
            self._world.post(rank, (visit, "who comes"))
        try:
            came = self._wait(visit, "here", len(others), limit, say)
        finally:
            for rank in others:
                self._world.post(rank, (visit, "all here" if came else "off"))
        return came

    def _answer(self, visit: Hashable, limit: float, say: Callable[[float], None]) -> bool:
        called = self._wait(visit, "who comes", 1, limit, say)
        self._world.post(0, (visit, "here" if called else "off"))
        # Rank 0 may now count on this rank, and its own limit bounds the wait.
        return called and self._wait(visit, "all here", 1, float("inf"), lambda _: None)

    def _wait(
        self, visit: Hashable, word: _Word, times: int, limit: float, say: Callable[[float], None]
    ) -> bool:
        """False if the visit is called off, or the time runs out."""
        began, said = time.monotonic(), False
        while not self._heard[visit, "off"]:
            if self._heard[visit, word] >= times:
                return True
            if message := self._world.collect():
                self._heard[message] += 1
                if message[1] == "who comes" and message[0] != visit:
                    self._decline(message[0])
            elif (waited := time.monotonic() - began) > limit:
                self._misses += 1
                break
            elif waited > _SILENT_SECONDS and not said:
                said = True
                say(limit)
            else:
                time.sleep(_POLL_SECONDS)
        return False

    def _decline(self, visit: Hashable) -> None:
        """Rank 0 is elsewhere. It goes on alone at once, and may yet come here."""
        self._heard[visit, "off"] += 1
        self._world.post(0, (visit, "off"))
