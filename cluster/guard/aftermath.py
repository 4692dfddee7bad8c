"""What a guard does once its rank has failed: record it, await a rescue, and tell the others."""

import sys
import time
from contextlib import suppress
from dataclasses import dataclass

import psutil

from ringleader.cluster import processes
from ringleader.cluster.guard.diagnosis import links_up
from ringleader.cluster.guard.heartbeat import Heartbeat
from ringleader.cluster.guard.output import TICK_SECONDS, RankOutput
from ringleader.cluster.guard.record_file import RecordFile
from ringleader.cluster.placement import Started
from ringleader.cluster.run.folder import RunFolder
from ringleader.cluster.run.history import read_launch
from ringleader.cluster.run.records import Failure
from ringleader.cluster.run.rescue import RescueBoard, veto
from ringleader.cluster.supervision.verdict import describe, outcome_of
from ringleader.cluster.terminal import printable

# Once one guard exits, mpirun or srun kills the rest. A victim's guard therefore lingers, so
# that the others can record what they saw.
VICTIM_GRACE_SECONDS = 4.0


@dataclass(frozen=True)
class Aftermath:
    failure: Failure
    folder: RunFolder
    started: Started
    child: psutil.Process
    heartbeat: Heartbeat
    output: RankOutput

    def publish(self, file: RecordFile, links_at_start: set[str], rescue_seconds: float) -> None:
        """After this, the launcher or the batch script may end the ranks."""
        failure, record, launch = self.failure, file.record, self.started.launch
        board = RescueBoard(self.folder.rescue_board(launch))
        record.failure, record.ended = failure, time.time()
        alarm = board.read().alarm and not self.heartbeat.raised_alarm
        record.after_another = alarm or bool(self.folder.failure_records(launch))
        record.links_down = sorted(links_at_start - links_up())
        file.write(last=True)
        role = "brought down" if failure.role == "victim" else "ended"
        self.output.note(f"{failure.details.rstrip()}\n{role}: {failure.cause}".lstrip())
        if self.heartbeat.rescues:
            self._await_rescue(board, rescue_seconds)
        file.move(self.folder.failure_record(launch, self.started.rank))

    def linger(self, rank_exits: bool) -> None:
        """`rank_exits`: by itself, once it has reported a failure."""
        if self.failure.role == "victim":
            time.sleep(VICTIM_GRACE_SECONDS)
        elif rank_exits and self.heartbeat.failure:
            self._let_exit()
        if not self.started.by_launcher:
            self._announce()

    def _await_rescue(self, board: RescueBoard, at_most: float) -> None:
        """The starter leaves the other ranks alone as long as this process lives."""
        if reason := veto(self.failure):
            board.refuse(reason)

        def pause(seconds: float) -> None:
            if not processes.is_running(self.child):
                board.drop_out(self.started.rank, "the rank that was saving it died")
            self.output.pump(seconds, [])

        pause(0)
        self.heartbeat.alarmed = True
        board.raise_alarm()
        board.wait(self.started.size, at_most, pause)

    def _let_exit(self) -> None:
        """A program that has reported a failure may still have files to close."""
        deadline = time.monotonic() + VICTIM_GRACE_SECONDS
        self.output.to_console = False  # the verdict holds the traceback
        with suppress(psutil.Error):
            while time.monotonic() < deadline and self.child.status() != psutil.STATUS_ZOMBIE:
                self.output.pump(TICK_SECONDS, [])

    def _announce(self) -> None:
        """With no launcher to do it, the first guard to get here prints the verdict."""
        try:
            (self.folder.launches / self.started.launch / "announced").touch(exist_ok=False)
        except FileExistsError:
            time.sleep(0.5)  # let that one finish
            return
        except OSError:
            pass
        failure = outcome_of(self.folder, read_launch(self.folder, self.started.launch)).failure
        print(printable(describe(failure or self.failure)), file=sys.stderr, flush=True)
