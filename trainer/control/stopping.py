"""The vote by which all ranks stop at the same step, whichever of them was asked to."""

import math
import time
from collections.abc import Callable, Iterable
from typing import NamedTuple

from ringleader.cluster.protocol import Exit
from ringleader.cluster.supervision.budget import USED_UP
from ringleader.trainer.distributed.world import World


class Interrupted(BaseException):
    """The ranks agreed to stop in the middle of some work. `except Exception` lets it by."""


class Ballot(NamedTuple):
    """What a rank sends along with a step's gradients, to be summed: its vote, and a clock."""

    on_purpose: float
    interrupted: float
    clock: float = 0.0


class StopVote:
    def __init__(
        self,
        world: World,
        deadline: float = math.inf,
        now: Callable[[], float] = time.time,
        until: int | None = None,
    ) -> None:
        """At the `deadline`, the run's time budget is used up.

        At the step `until` an amendment begins, and the attempt ends without a vote.
        """
        self._until = until
        self._world = world
        self._deadline = deadline
        self._now = now
        self._result = 0

    @property
    def agreed(self) -> bool:
        return bool(self._result)

    @property
    def how(self) -> Exit:
        return Exit.INTERRUPTED if self._is_for_amendment else Exit(self._result)

    @property
    def _is_for_amendment(self) -> bool:
        return self._until is not None and not self._result

    def is_last(self, step: int) -> bool:
        return self.agreed or step == self._until

    def check_deadline(self) -> None:
        if self._now() >= self._deadline:
            self._world.heartbeat.ask_to_stop(Exit.STOPPED, USED_UP)

    def ballot(self) -> list[float]:
        """This rank's vote, to be summed over the ranks along with a step's gradients."""
        asked = self._world.heartbeat.stop
        return [float(asked == Exit.STOPPED), float(asked == Exit.INTERRUPTED)]

    def count(self, ballots: Iterable[float]) -> None:
        """Take in the sum of the ranks' ballots. A stop on purpose outranks an interruption."""
        on_purpose, interrupted = ballots
        asked = Exit.STOPPED if on_purpose else Exit.INTERRUPTED if interrupted else 0
        self._result = max(self._result, asked)

    def hold(self) -> bool:
        """A collective: a vote of its own, for when no step carries one."""
        self._result = max(self._result, self._world.highest(self._world.heartbeat.stop))
        return self.agreed

    def gather_reason(self) -> str | None:
        """A collective: on rank 0, the reason of the first rank that asked for this stop."""
        heartbeat = self._world.heartbeat
        own = heartbeat.stop_reason if heartbeat.stop == self._result else ""
        reason = next(filter(None, self._world.gather(own)), None)
        return "it goes on with its amendment" if self._is_for_amendment else reason
