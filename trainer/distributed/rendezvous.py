"""Control messages between ranks that run a user's script, and so may not all do the same thing.

Each rank says what it has come for. Ranks that have parted ways then get an error, or let one of
them go on alone, where a bare collective would hang or mix up their messages.
"""

from typing import Any

from ringleader.cluster.guard.failures import RunFailure
from ringleader.trainer.distributed.world import World

_LEAVING = "ending"
# Notices that rank 0 is at an all-gather, for a rank that is waiting for it elsewhere.
_ASKING, _GATHERING = "asking who comes", "gathering"


class Rendezvous:
    def __init__(self, world: World) -> None:
        self._world = world
        self._notices = 0  # sent by rank 0, or taken by another rank
        self._latest = ""  # of them, since all ranks last met

    def all_gather(self, purpose: str, value: Any = None) -> list[Any]:
        """Every rank's value. `purpose` completes "it was ..."."""
        if self._world.rank == 0 and (self._latest or purpose == _LEAVING):
            self._send(_GATHERING)
        while True:
            purposes, optional, values = self._gather(purpose, False, value)
            if len(set(purposes)) == 1:
                self._latest = ""
                return values
            if not any(optional) and purpose != _LEAVING:
                raise _parted(purposes)

    def all_come(self, purpose: str) -> bool:
        """Whether every rank does this now. If not, the others wait for this one to catch up.

        Where rank 0 has come for another such thing, it is the one that goes on alone.
        """
        if self._world.rank == 0:
            self._send(_ASKING)
        while True:
            purposes, optional, _ = self._gather(purpose, True, None)
            if purposes[0] == purpose or not optional[0]:
                return len(set(purposes)) == 1

    def leave(self, value: Any = None) -> list[Any]:
        return self.all_gather(_LEAVING, value)

    def wait_for_rank_0(self, place: str) -> None:
        """Wait until rank 0 has passed this place. It never waits, so it may come here alone."""
        if self._world.rank == 0:
            self._send(place)
            return
        while self._latest != _GATHERING and self._take() != place:
            if self._latest == _ASKING:
                self._gather("waiting for rank 0", True, None)

    def _gather(self, purpose: str, optional: bool, value: Any) -> list[list[Any]]:
        came = self._world.all_gather((purpose, optional, value, self._notices))
        while self._notices < came[0][-1]:
            self._take()
        return [list(column) for column in zip(*came, strict=True)][:-1]

    def _send(self, notice: str) -> None:
        self._world.notify(notice)
        self._notices, self._latest = self._notices + 1, notice

    def _take(self) -> str:
        self._notices, self._latest = self._notices + 1, self._world.await_notice()
        return self._latest


def _parted(purposes: list[str]) -> RunFailure:
    if _LEAVING in purposes:
        other = next(purpose for purpose in purposes if purpose != _LEAVING)
        rank = purposes.index(_LEAVING)
        return RunFailure("exit", f"rank {rank} ended while the others were {other}", rank)
    rank = next(rank for rank, purpose in enumerate(purposes) if purpose != purposes[0])
    cause = (
        f"rank {rank} was {purposes[rank]} while rank 0 was {purposes[0]}; every rank must make "
        "the same calls in the same order"
    )
    return RunFailure("error", cause, rank)
