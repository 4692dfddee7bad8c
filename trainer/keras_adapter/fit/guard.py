"""A script's ties to its guard for the length of a `fit`, and what stands in where it has none."""

import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any

from ringleader.cluster import protocol
from ringleader.cluster.guard.failures import as_failure
from ringleader.cluster.guard.guard import heed_signals
from ringleader.cluster.guard.heartbeat import Heartbeat
from ringleader.cluster.protocol import Exit
from ringleader.cluster.run.folder import RunFolder
from ringleader.cluster.run.records import RankRecord
from ringleader.cluster.run.rescue import RescueBoard
from ringleader.cluster.run.stop_requests import read_request
from ringleader.trainer.distributed.world import World
from ringleader.trainer.rescue.rescuer import Rescuer

_POLL_SECONDS = 0.5


class StopExit(SystemExit):
    """The ranks have agreed to stop, and have saved."""


class FitGuard(AbstractContextManager["FitGuard"]):
    def __init__(self, world: World, folders: Collection[RunFolder]) -> None:
        """From now on the watchdog applies, and a stop signal only sets the flag.

        `folders` are the script's and this `fit`'s, since `stop` and `status` may be given either.
        """
        self._world = world
        self._folders = folders
        self._guarded = protocol.HEARTBEAT in os.environ
        self._started = time.time()
        self._next_poll = 0.0
        self._handlers: dict[signal.Signals, Any] = {}
        if not self._guarded:
            # A script may have caught the last stop, and gone on.
            world.heartbeat = Heartbeat(rescues=world.heartbeat.rescues)
        world.heartbeat.beat("starting fit", patient=True)
        if threading.current_thread() is threading.main_thread():
            self._handlers = {number: signal.getsignal(number) for number in protocol.STOP_SIGNALS}
            heed_signals(world.heartbeat, world.rank)
            self._ask_to_stop: Any = signal.signal(signal.SIGINT, self._interrupt)
            # Data workers are ended by SIGTERM, which in them would ask the whole job to stop.
            os.register_at_fork(after_in_child=self._restore_handlers)
        world.heartbeat.watched = world.heartbeat.heeds_stops = True

    def poll(self) -> None:
        """Notice `ringleader stop`."""
        world = self._world
        if not self._guarded and world.rank == 0 and time.monotonic() > self._next_poll:
            self._next_poll = time.monotonic() + _POLL_SECONDS
            for folder in self._folders:
                if asked := read_request(folder, world.launch):
                    world.heartbeat.ask_to_stop(*asked)

    @contextmanager
    def rescuing(self, rescuer: Rescuer, root: RunFolder) -> Iterator[None]:
        """A stop is no failure. Where no launcher will tell what came of a rescue, this does."""
        stop = None
        try:
            with rescuer:
                try:
                    yield
                except StopExit as exiting:
                    stop = exiting
        except BaseException:
            board = RescueBoard(root.rescue_board(self._world.launch))
            if not self._guarded and (result := board.result()):
                print(result, file=sys.stderr, flush=True)
            raise
        if stop:
            raise stop

    def __exit__(self, _: object, error: BaseException | None, traceback: object) -> None:
        """A script that is exiting on a stop is left in peace by its guard."""
        heartbeat, exiting = self._world.heartbeat, isinstance(error, StopExit)
        if error is not None and not exiting and not self._guarded:
            self._record(error)
        heartbeat.beat("running the script", patient=True)
        heartbeat.watched, heartbeat.heeds_stops = False, exiting
        if not (exiting and self._guarded):
            self._restore_handlers()

    def _record(self, error: BaseException) -> None:
        """Leave the record that a guard would, for `ringleader status`."""
        world = self._world
        failure = as_failure(error, world.heartbeat, in_script=True)
        failure.rank = world.rank if failure.rank is None else failure.rank
        failure.step = world.heartbeat.step if failure.step is None else failure.step
        record = RankRecord(
            rank=world.rank,
            size=world.size,
            host=socket.gethostname(),
            pid=os.getpid(),
            guard_pid=os.getpid(),
            started=self._started,
            ended=time.time(),
            failure=failure,
        )
        for folder in self._folders:
            with suppress(OSError):
                record.write(folder.failure_record(world.launch, world.rank))

    def _interrupt(self, number: int, frame: object) -> None:
        if self._world.heartbeat.stop == Exit.STOPPED and not self._guarded:
            raise KeyboardInterrupt  # the second Ctrl-C
        self._ask_to_stop(number, frame)

    def _restore_handlers(self) -> None:
        while self._handlers:
            number, handler = self._handlers.popitem()
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
