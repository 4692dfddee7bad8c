"""What a guard does differently by what its rank is."""

import psutil

from ringleader.cluster.guard.heartbeat import Heartbeat
from ringleader.cluster.protocol import Exit
from ringleader.cluster.run.records import Failure


class RankPolicy:
    """For Ringleader's own ranks, which say everything through their heartbeat."""

    is_command = False  # for the record
    shows_errors = False  # rank 0's standard error goes to the console too
    exits_after_failure = False  # or else it waits to be killed

    def relay(self, heartbeat: Heartbeat, child: psutil.Process, terminated: bool) -> None:
        """Pass a wish to stop on to a rank that does not read its heartbeat."""

    def ending(self, code: int, heartbeat: Heartbeat) -> Exit | None:
        """What an exit code means, or None for a failure. It is negative for a signal."""
        return heartbeat.ending

    def complete(self, failure: Failure, heartbeat: Heartbeat, tail: str) -> None:
        """Add what the guard knows. `tail` is the rank's last output."""
        if failure.step is None:
            failure.step = heartbeat.step
