"""A script's ties to its guard for the length of a `fit`, and what stands in where it has none."""

import os
import signal
import socket
import threading
import time
from contextlib import suppress
from typing import Any

from ringleader.cluster import protocol
from ringleader.cluster.guard.guard import heed_signals
from ringleader.cluster.guard.pulse import Pulse
from ringleader.cluster.guard.requests import read_request
from ringleader.cluster.protocol import Exit
from ringleader.cluster.run.folder import RunFolder
from ringleader.cluster.run.records import RankRecord
from ringleader.trainer.comm.world import World
from ringleader.trainer.process.failures import as_failure

_LOOK_SECONDS = 0.5


class Supervision:
    def __init__(self, world: World, folder: RunFolder) -> None:
        """From now on the watchdog applies, and a stop signal only sets the flag."""
        self._world = world
        self._folder = folder
        self._guarded = protocol.PULSE in os.environ
        self._started = time.time()
        self._next_look = 0.0
        self._handlers: dict[signal.Signals, Any] = {}
        if not self._guarded:
            world.pulse = Pulse()  # a script may have caught the last stop, and gone on
        world.pulse.beat("starting fit", patient=True)
        if threading.current_thread() is threading.main_thread():
            self._handlers = {number: signal.getsignal(number) for number in protocol.STOP_SIGNALS}
            heed_signals(world.pulse, world.rank)
            self._ask_to_stop: Any = signal.signal(signal.SIGINT, self._interrupt)
            # Data workers are ended by SIGTERM, which in them would ask the whole job to stop.
            os.register_at_fork(after_in_child=self._restore_handlers)
        world.pulse.watched = world.pulse.heeds_stops = True

    def look(self) -> None:
        """Notice `ringleader stop`."""
        world = self._world
        if not self._guarded and world.rank == 0 and time.monotonic() > self._next_look:
            self._next_look = time.monotonic() + _LOOK_SECONDS
            if asked := read_request(self._folder, world.launch):
                world.pulse.ask_to_stop(*asked)

    def end(self, exiting: bool = False) -> None:
        """A script that is `exiting` on a stop is left in peace by its guard."""
        pulse = self._world.pulse
        pulse.beat("running the script", patient=True)
        pulse.watched, pulse.heeds_stops = False, exiting
        if not (exiting and self._guarded):
            self._restore_handlers()

    def record(self, error: BaseException) -> None:
        """Leave the record that a guard would, for `ringleader status`."""
        if self._guarded:
            return
        world, host = self._world, socket.gethostname()
        failure = as_failure(error, world.pulse.phase)
        failure.rank = world.rank if failure.rank is None else failure.rank
        failure.step = world.pulse.step if failure.step is None else failure.step
        record = RankRecord(
            rank=world.rank,
            size=world.size,
            host=host,
            pid=os.getpid(),
            guard_pid=os.getpid(),
            started=self._started,
            ended=time.time(),
            failure=failure,
        )
        with suppress(OSError):
            record.write(self._folder.failure_record(world.launch, world.rank))

    def _interrupt(self, number: int, frame: object) -> None:
        if self._world.pulse.stop == Exit.STOPPED and not self._guarded:
            raise KeyboardInterrupt  # the second Ctrl-C
        self._ask_to_stop(number, frame)

    def _restore_handlers(self) -> None:
        while self._handlers:
            number, handler = self._handlers.popitem()
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
