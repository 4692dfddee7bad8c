"""The page of memory that a rank shares with its guard. Writing to it costs no system call."""

import ctypes
import mmap
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import cast

from ringleader.cluster import protocol
from ringleader.cluster.guard.gpu_samples import GpuSamples
from ringleader.cluster.protocol import Exit
from ringleader.cluster.run.records import WORK, Failure, Library
from ringleader.cluster.shared_memory import memory_file

_MAX_REPORT = 1 << 16
_MAX_UNHEARD = 1 << 14


class Heartbeat(ctypes.Structure):
    _fields_ = (
        ("beats", ctypes.c_uint64),
        ("step", ctypes.c_int64),
        ("watched", ctypes.c_bool),  # the program beats, so a pause may be a hang
        ("heeds_stops", ctypes.c_bool),  # it reads `stop`, and needs no signal
        ("patient", ctypes.c_bool),  # in a phase that may be long: start-up, a compile, a save
        ("waiting", ctypes.c_bool),  # for other ranks
        ("at_work", ctypes.c_bool),  # it has asked for a batch, so it is too late for a refusal
        ("warm", ctypes.c_bool),  # its first batch is behind it, and the user's code is traced
        ("compiled", ctypes.c_bool),  # the step under way had to be compiled first
        ("timesheet", ctypes.c_double * len(WORK)),
        ("rescues", ctypes.c_bool),  # the ranks would save their last step after a failure
        ("rescuing", ctypes.c_bool),  # they are at it, under a time limit of their own
        ("raised_alarm", ctypes.c_bool),  # it was the first to fail
        ("alarmed", ctypes.c_bool),  # from the guard: the launch has failed
        ("terminated", ctypes.c_bool),  # from the guard: it has had SIGTERM
        ("deposit", ctypes.c_uint64),  # the inode of a socket that the rank has inherited
        ("_phase", ctypes.c_char * 64),
        ("_library", ctypes.c_char * 16),
        ("_stop", ctypes.c_int),
        ("_stop_reason", ctypes.c_char * 128),
        ("_ending", ctypes.c_int),
        ("_unheard_count", ctypes.c_int),
        ("_unheard", ctypes.c_int * _MAX_UNHEARD),
        ("_reported", ctypes.c_bool),
        ("_report", ctypes.c_char * _MAX_REPORT),
        # A script's environment may hold an earlier release, so new fields go at the end.
        ("gpu", GpuSamples),
    )
    beats: int
    step: int
    watched: bool
    heeds_stops: bool
    patient: bool
    waiting: bool
    at_work: bool
    warm: bool
    compiled: bool
    timesheet: list[float]
    rescues: bool
    rescuing: bool
    raised_alarm: bool
    alarmed: bool
    terminated: bool
    deposit: int
    gpu: GpuSamples

    @classmethod
    def create(cls) -> "Heartbeat":
        """A new heartbeat, which this process's children can `attach` to."""
        descriptor = memory_file("ringleader-heartbeat")
        os.ftruncate(descriptor, ctypes.sizeof(cls))
        os.environ[protocol.HEARTBEAT] = f"/proc/{os.getpid()}/fd/{descriptor}"
        heartbeat = cls.attach()
        heartbeat.beat("starting", patient=True)
        return heartbeat

    @classmethod
    def attach(cls) -> "Heartbeat":
        """The guard's heartbeat, or one that nobody reads if there is no guard."""
        if protocol.HEARTBEAT not in os.environ:
            return cls()
        with open(os.environ[protocol.HEARTBEAT].rpartition(":")[2], "r+b") as file:
            return cls.from_buffer(mmap.mmap(file.fileno(), ctypes.sizeof(cls)))

    def beat(self, phase: str, patient: bool = False, library: Library | None = None) -> None:
        """Say that the rank has moved on. `phase` completes "it was ...", and is only shown."""
        self.patient = patient
        self.waiting = False
        self.warm |= not patient
        self.at_work |= self.warm
        self._phase = phase.encode()[:63]
        self._library = (library or "").encode()
        self.beats += 1

    def booked(self) -> dict[str, float]:
        """The seconds of this attempt so far, by what they went to."""
        return {work: round(x, 4) for work, x in zip(WORK, self.timesheet, strict=True)}

    @property
    def library(self) -> Library | None:
        """The one that the rank is starting."""
        return cast(Library, self._library.decode()) or None

    @property
    def phase(self) -> str:
        return bytes(self._phase).decode(errors="replace")

    @contextmanager
    def waiting_for_others(self) -> Iterator[None]:
        self.waiting = True
        yield  # after an exception the flag stays: it tells a victim from a culprit
        self.waiting = False

    def ask_to_stop(self, how: Exit, reason: str) -> None:
        """A stop on purpose outranks an interruption; otherwise the first reason stands."""
        if how > self._stop:
            self._stop_reason = reason.encode()[:127]
            self._stop: int = how

    @property
    def stop(self) -> int:
        return self._stop

    @property
    def stop_reason(self) -> str:
        return bytes(self._stop_reason).decode(errors="replace")

    @property
    def ending(self) -> Exit | None:
        """How the ranks agreed to end. A rank that exits without one has exited early."""
        return Exit(self._ending - 1) if self._ending else None

    def end(self, how: Exit) -> None:
        self._ending: int = how + 1

    @property
    def unheard(self) -> list[int]:
        return list(self._unheard[: self._unheard_count])

    def set_unheard(self, ranks: list[int]) -> None:
        ranks = ranks[:_MAX_UNHEARD]
        self._unheard[: len(ranks)] = ranks
        self._unheard_count = len(ranks)

    @property
    def failure(self) -> Failure | None:
        return Failure.model_validate_json(self._report) if self._reported else None

    def report(self, failure: Failure) -> None:
        short = {"cause": failure.cause[:3000], "details": failure.details[-6000:]}
        # Lone surrogates, as in an undecodable file name, have no JSON form.
        short = {name: text.encode(errors="replace").decode() for name, text in short.items()}
        self._report = failure.model_copy(update=short).model_dump_json().encode()
        self._reported = True
