"""Runs one rank as a child process, watches it, and records how it ended."""

import faulthandler
import os
import signal
import socket
import sys
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

import psutil

from ringleader.cluster import cgroups, processes, protocol
from ringleader.cluster.guard import diagnosis
from ringleader.cluster.guard.aftermath import Aftermath
from ringleader.cluster.guard.connections import open_deposit
from ringleader.cluster.guard.gpu.monitor import GpuMonitor
from ringleader.cluster.guard.heartbeat import Heartbeat
from ringleader.cluster.guard.output import TICK_SECONDS, RankOutput
from ringleader.cluster.guard.policy import RankPolicy
from ringleader.cluster.guard.record_file import RecordFile
from ringleader.cluster.guard.watchdog import Watchdog
from ringleader.cluster.placement import Started
from ringleader.cluster.protocol import Exit
from ringleader.cluster.run.folder import RunFolder
from ringleader.cluster.run.history import note_beginning
from ringleader.cluster.run.records import Failure, RankRecord
from ringleader.cluster.run.rescue import bound
from ringleader.cluster.run.stop_requests import read_request
from ringleader.configs.schema import WatchdogSettings

# Between looks for a stop request, each of which is work for a shared file system's server.
REQUEST_SECONDS = 1.0
SHUTDOWN_SECONDS = 10.0
ORPHAN_SECONDS = 20.0
# A dying mpirun closes the launcher's tether too, a moment before its guards get a new parent.
STARTER_EXIT_SECONDS = 1.0
_STDERR = 2


def heed_signals(heartbeat: Heartbeat, rank: int) -> None:
    """From now on, a stop signal to this process only sets the flag."""

    def handle(number: int, frame: object) -> None:
        name = signal.Signals(number)
        heartbeat.ask_to_stop(protocol.STOP_SIGNALS[name], f"{name.name} to rank {rank}")

    for number in protocol.STOP_SIGNALS:
        signal.signal(number, handle)
    # The guard reads the descriptor, whatever a script has put in the place of sys.stderr.
    faulthandler.enable(_STDERR)
    faulthandler.register(protocol.STACK_SIGNAL, _STDERR, all_threads=True)
    heartbeat.watched = heartbeat.heeds_stops = True
    signal.pthread_sigmask(signal.SIG_UNBLOCK, protocol.STOP_SIGNALS)


class Guard:
    def __init__(
        self,
        folder: RunFolder,
        started: Started,
        limits: WatchdogSettings,
        policy: RankPolicy,
        explain: Callable[[str, str], str] = lambda cause, details: cause,
    ) -> None:
        """`explain` has the last word on a failure's cause."""
        self._explain = explain
        self._policy = policy
        self._folder = folder
        self._started = started
        self._heartbeat = Heartbeat.create()
        self._deposit = open_deposit(self._heartbeat)  # held only to keep it open
        self._watchdog = Watchdog(self._heartbeat, limits)
        self._rescue_seconds = bound(limits)
        self._output = RankOutput(folder.log(started.rank), started.rank == 0, policy.shows_errors)
        self._oom_kills = cgroups.oom_kills()
        self._links = diagnosis.links_up()
        self._parent = os.getppid()
        self._tether = [0] if started.rank == 0 and protocol.TETHER in os.environ else []
        self._signals: list[signal.Signals] = []
        self._orphaned = False
        self._next_look = self._next_request = 0.0

    def run(self, rank_main: Callable[[Heartbeat], NoReturn]) -> int:
        """Run `rank_main` in a child process. Returns the code for this process to exit with."""
        processes.adopt_orphans()
        self._child = psutil.Process(self._fork(rank_main))
        program = self._child.pid if self._policy.is_command else None
        self._gpus = GpuMonitor(self._folder, self._started, self._heartbeat, program)
        self._record = RankRecord(
            rank=self._started.rank,
            size=self._started.size,
            host=socket.gethostname(),
            pid=self._child.pid,
            guard_pid=os.getpid(),
            started=time.time(),
            command=self._policy.is_command,
        )
        try:
            self._open_record()
            ending = self._watch()
            self._output.drain()
            if isinstance(ending, Failure):
                return self._fail(ending)
            self._record.exit, self._record.ended = ending, time.time()
            self._record.stop_reason = self._heartbeat.stop_reason or None
            self._file.write(last=True)
            # mpirun answers any other code with a page of warnings. The launcher reads records.
            return 0 if self._started.by_launcher else ending
        finally:
            self._gpus.close()
            processes.kill_descendants()

    def _fork(self, rank_main: Callable[[Heartbeat], NoReturn]) -> int:
        guard = os.getpid()
        # Blocked until each process has its handlers, so that no early signal is fatal or lost.
        signal.pthread_sigmask(signal.SIG_BLOCK, protocol.STOP_SIGNALS)
        sys.stdout.flush()
        if child := os.fork():
            self._output.become_sink()
            for number in protocol.STOP_SIGNALS:
                signal.signal(number, lambda n, _: self._signals.append(signal.Signals(n)))
            signal.pthread_sigmask(signal.SIG_UNBLOCK, protocol.STOP_SIGNALS)
            return child
        try:
            processes.die_with(guard)
            self._output.become_source()
            os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
            rank_main(self._heartbeat)
        except BaseException:
            traceback.print_exc()
        os._exit(Exit.FAILED)

    def _watch(self) -> Exit | Failure:
        wake, wake_end = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.set_wakeup_fd(wake_end, warn_on_full_buffer=False)
        then, untethered = time.monotonic(), float("inf")
        while True:
            ready = self._output.pump(TICK_SECONDS, [wake, *self._tether])
            if wake in ready:
                os.read(wake, 4096)
            self._take_signals()
            if failure := self._reported():
                return failure
            pid, status = os.waitpid(self._child.pid, os.WNOHANG)
            if pid:
                self._output.drain()
                return self._reported() or self._of_exit(os.waitstatus_to_exitcode(status))
            if os.getppid() != self._parent:
                return diagnosis.of_orphan(self._record.terminated is not None)
            now = time.monotonic()
            if 0 in ready and not os.read(0, 4096):
                self._tether, self._output.to_console, untethered = [], False, now
            if now - untethered > STARTER_EXIT_SECONDS:
                self._orphaned = True
                self._heartbeat.ask_to_stop(Exit.STOPPED, "the launcher died")
            if now - then < TICK_SECONDS:
                continue
            self._watchdog.tick(now - then, self._child.status() == psutil.STATUS_STOPPED)
            then = now
            self._take_requests(now)
            if warning := self._gpus.warning():
                self._output.warn(warning)
            if (ending := self._heartbeat.ending) is None:
                if self._is_stuck(now):
                    return self._of_stall()
            elif self._watchdog.stalled > SHUTDOWN_SECONDS:
                return ending  # all is saved; only MPI's farewell is stuck

    def _reported(self) -> Failure | None:
        if self._output.failure and self._heartbeat.failure is None and not self._heartbeat.stop:
            self._heartbeat.report(diagnosis.of_report(self._output.failure))
        return self._heartbeat.failure

    def _is_stuck(self, now: float) -> bool:
        if self._heartbeat.rescuing and self._watchdog.stalled < self._watchdog.limit * 2:
            return False
        patient = self._heartbeat.patient
        if self._orphaned and not patient and self._watchdog.stalled > ORPHAN_SECONDS:
            return True
        if self._watchdog.uneasy and now > self._next_look:
            self._next_look = now + 1
            if self._folder.failure_records(self._started.launch):
                return True
        return self._watchdog.expired

    def _take_signals(self) -> None:
        while self._signals:
            number = self._signals.pop(0)
            if number == signal.SIGTERM and self._record.terminated is None:
                self._record.terminated, self._heartbeat.terminated = time.time(), True
                self._file.write()
            reason = f"{number.name} to rank {self._started.rank}"
            self._heartbeat.ask_to_stop(protocol.STOP_SIGNALS[number], reason)

    def _take_requests(self, now: float) -> None:
        """Rank 0 tells the others by its vote. Ranks that have no vote must each look."""
        first, launch = self._started.rank == 0, self._started.launch
        if (first or not self._heartbeat.heeds_stops) and now > self._next_request:
            self._next_request = now + REQUEST_SECONDS
            if asked := read_request(self._folder, launch):
                self._heartbeat.ask_to_stop(*asked)
        self._policy.relay(self._heartbeat, self._child, self._record.terminated is not None)

    def _of_exit(self, code: int) -> Exit | Failure:
        if (ending := self._policy.ending(code, self._heartbeat)) is not None:
            return ending
        terminated = self._record.terminated is not None
        oom = cgroups.oom_kills() > self._oom_kills and not terminated
        return diagnosis.of_exit(code, self._heartbeat, self._output.tail(), terminated, oom)

    def _of_stall(self) -> Failure:
        failure = diagnosis.of_stall(self._watchdog, self._heartbeat)
        failure.step = self._heartbeat.step
        self._record.unheard = self._heartbeat.unheard
        self._output.drain()
        tail = self._output.tail()
        failure.details = (self._heartbeat.watched and self._stack()) or tail
        return failure

    def _stack(self) -> str:
        self._output.recent.clear()
        with suppress(psutil.Error):
            self._child.send_signal(protocol.STACK_SIGNAL)
            self._child.resume()
        deadline = time.monotonic() + 1
        while time.monotonic() < deadline:
            if not self._output.pump(TICK_SECONDS, []) and self._output.recent:
                break
        return self._output.tail(200)

    def _fail(self, failure: Failure) -> int:
        failure.rank = self._started.rank if failure.rank is None else failure.rank
        failure.host, failure.library = self._record.host, self._heartbeat.library
        self._policy.complete(failure, self._heartbeat, self._output.tail())
        failure.cause = self._explain(failure.cause, failure.details)
        aftermath = Aftermath(
            failure, self._folder, self._started, self._child, self._heartbeat, self._output
        )
        aftermath.publish(self._file, self._links, self._rescue_seconds)
        self._gpus.close()  # not before: the record tells other guards who failed first
        aftermath.linger(self._policy.exits_after_failure)
        return Exit.USAGE if failure.is_refusal else Exit.FAILED

    def _open_record(self) -> None:
        path = self._folder.rank_record(self._started.launch, self._started.rank)
        self._file = RecordFile(path, self._record, self._heartbeat)
        if self._started.rank == 0 and not self._started.by_launcher:
            note_beginning(self._folder, self._started.launch)
        self._output.note(
            f"--- {time.strftime('%Y-%m-%d %H:%M:%S')}: rank {self._started.rank} of "
            f"{self._started.size} on {self._record.host}, process {self._child.pid}"
        )
