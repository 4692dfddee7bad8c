"""Sampling a rank's GPU, in a process beside the guard.

A thread would not do: a call to NVML may crash, or hang in the driver where no signal ends it.
"""

import ctypes
import os
import select
import signal
import socket
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING

import psutil

from ringleader.cluster import processes, protocol
from ringleader.cluster.guard.gpu.tally import GpuTally
from ringleader.cluster.guard.gpu_samples import SAMPLE_SECONDS
from ringleader.cluster.guard.heartbeat import Heartbeat
from ringleader.cluster.placement import Started
from ringleader.cluster.run.folder import RunFolder
from ringleader.cluster.run.records import GpuRecord, RankGpus
from ringleader.cluster.supervision import gpu_use

if TYPE_CHECKING:
    from ringleader.cluster.guard.gpu.nvml import Device

# A killed job loses no more than this. A young launch saves more often.
SAVE_SECONDS = 30.0
LAST_SAVE_SECONDS = 1.0
# Between rank 0's looks at all the ranks' records, and between searches for a program's GPUs.
LOOK_SECONDS, SEARCH_SECONDS = 120.0, 10.0


class GpuMonitor:
    """The guard's end. Make it before the guard has a second thread."""

    def __init__(
        self, folder: RunFolder, started: Started, heartbeat: Heartbeat, program: int | None
    ) -> None:
        """`program` is the process of a rank that may never say which GPU it takes."""
        self._socket, other_end = socket.socketpair()
        guard = os.getpid()
        self._sampler: int | None = None
        with other_end, suppress(OSError):
            self._sampler = os.fork()
            if self._sampler == 0:
                try:
                    processes.die_with(guard)
                    _keep_only(other_end.fileno())
                    ctypes.CDLL("libnvidia-ml.so.1")  # most hosts without a GPU stop here
                    _Sampler(folder, started, heartbeat, program, other_end).run()
                finally:
                    os._exit(0)
        self._socket.setblocking(False)

    def warning(self) -> str:
        """Empty, unless there is a new one."""
        with suppress(OSError):
            if text := self._socket.recv(1 << 14):
                return text.decode(errors="replace")
            # It has ended, as it does at once without NVML, and would stay a zombie.
            if self._sampler and os.waitpid(self._sampler, os.WNOHANG)[0]:
                self._sampler = None
        return ""

    def close(self) -> None:
        """Waits briefly for the last save. The process goes with the guard's other descendants."""
        with self._socket, suppress(OSError):
            self._socket.shutdown(socket.SHUT_WR)
            self._socket.settimeout(LAST_SAVE_SECONDS)
            while self._socket.recv(1 << 14):
                pass


class _Sampler:
    def __init__(
        self,
        folder: RunFolder,
        started: Started,
        heartbeat: Heartbeat,
        program: int | None,
        guard: socket.socket,
    ) -> None:
        self._folder, self._started, self._heartbeat = folder, started, heartbeat
        self._program, self._guard = program, guard
        self._gpus: dict[str, tuple[Device, GpuTally]] = {}
        self._is_named = False
        self._began = time.monotonic()
        self._next_save = self._next_search = self._next_look = 0.0

    def run(self) -> None:
        for number in protocol.STOP_SIGNALS:
            signal.signal(number, self._save_soon)  # SIGKILL may follow
        while not select.select([self._guard], [], [], SAMPLE_SECONDS)[0]:
            self._find_gpus()
            for device, tally in self._gpus.values():
                tally.add(sample := device.sample(), self._heartbeat.booked())
                if self._is_named:
                    self._heartbeat.gpu.add(device.uuid, device.name, sample)
            if self._gpus and time.monotonic() >= self._next_save:
                self._next_save = self._after(SAVE_SECONDS)
                self._save(last=False)
                self._look_for_idle_gpus()
        if self._gpus:
            self._save(last=True)

    def _save_soon(self, number: int, frame: object) -> None:
        self._next_save = 0.0

    def _after(self, at_most: float) -> float:
        now = time.monotonic()
        return now + min(at_most, (now - self._began) / 2)

    def _find_gpus(self) -> None:
        for device in self._new_devices():
            record = GpuRecord(
                uuid=device.uuid,
                name=device.name,
                host=socket.gethostname(),
                ranks=[self._started.rank],
                of_training=self._is_named,
            )
            self._gpus.setdefault(device.uuid, (device, GpuTally(record)))

    def _new_devices(self) -> Iterator["Device"]:
        """A task that trains on CPUs never comes to start NVML."""
        taken = self._heartbeat.gpu.taken.decode()
        is_due = self._program and time.monotonic() >= self._next_search
        if self._is_named or not (taken or is_due):
            return
        from ringleader.cluster.guard.gpu import nvml

        nvml.start()
        if taken:
            self._is_named, self._gpus = True, {}
            yield from filter(None, [nvml.by_uuid(taken)])
            return
        self._next_search = self._after(SEARCH_SECONDS)
        with suppress(psutil.Error):
            rank = psutil.Process(self._program)
            yield from nvml.used_by({x.pid for x in (rank, *rank.children(recursive=True))})

    def _save(self, last: bool) -> None:
        tallies, launch = [tally for _, tally in self._gpus.values()], self._started.launch
        record = RankGpus(
            size=self._started.size,
            energy_complete=last and all(tally.has_all_energy for tally in tallies),
            gpus=[tally.record for tally in tallies],
        )
        with suppress(OSError):
            if (self._folder.launches / launch).is_dir():  # or else the run has been moved
                record.write(self._folder.gpu_record(launch, self._started.rank))

    def _look_for_idle_gpus(self) -> None:
        """Only rank 0 has the console, so it speaks for all, and once."""
        if self._started.rank or time.monotonic() < self._next_look:
            return
        if any(gpu_use.can_be_judged(tally.record) for _, tally in self._gpus.values()):
            self._next_look = self._after(LOOK_SECONDS)
            summary = gpu_use.summarise_gpus(self._folder, self._started.launch)
            if summary and (warning := gpu_use.idle_warning(summary)):
                self._next_look = float("inf")
                self._guard.sendall(warning.encode())


def _keep_only(descriptor: int) -> None:
    """A starter waits for whoever holds its pipes, and a lock lasts as long as a copy of it."""
    null = os.open(os.devnull, os.O_RDWR)
    for other in {*map(int, os.listdir("/proc/self/fd"))} - {descriptor, null}:
        os.dup2(null, other)
