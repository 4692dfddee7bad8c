"""The ranks as a group, and control messages between them. The only importer of mpi4py."""

import threading
import time
from collections.abc import Callable
from typing import Any, TypeVar, cast

from ringleader.cluster.guard.connections import deposited
from ringleader.cluster.guard.failures import RunFailure
from ringleader.cluster.guard.heartbeat import Heartbeat
from ringleader.cluster.placement import Started
from ringleader.cluster.protocol import Exit
from ringleader.cluster.tuning import tune
from ringleader.configs.schema import Config

Value = TypeVar("Value")

_SENTRY_SECONDS = 0.25
_NOTICE_TAG, _POST_TAG = 0, 1


class World:
    def __init__(self, heartbeat: Heartbeat, started: Started, config: Config) -> None:
        """Start MPI. This must come before Horovod, and before TensorFlow is imported."""
        self.heartbeat = heartbeat
        self.launch = started.launch
        self.algorithm: str = config.allreduce.algorithm
        # Tells, from another thread, whether a compiled step has reached its all-reduce.
        self.at_exchange: Callable[[], bool] | None = None
        self.on_leaving: list[Callable[[], None]] = []
        self._posted: list[Any] = []  # requests, which hold their messages until they are sent
        tune(config)
        heartbeat.beat("starting MPI", patient=True, library="MPI")
        with heartbeat.waiting_for_others():
            with deposited(heartbeat):
                from mpi4py import MPI

            self.rank, self.size = MPI.COMM_WORLD.rank, MPI.COMM_WORLD.size
            title = MPI.Get_library_version().split(",")[0].split("\n")[0].strip("\0 ")
            self.library = " ".join(title.replace("Version:", "").split())
            self.expect(started.rank, started.size, self.rank, self.size, "MPI")
            if MPI.Query_thread() < MPI.THREAD_MULTIPLE:
                raise RunFailure("launch", f"{self.library} lacks MPI_THREAD_MULTIPLE")
            self._control, roll_call = MPI.COMM_WORLD.Dup(), MPI.COMM_WORLD.Dup()
        heartbeat.beat("starting", patient=True)
        self._finalize = MPI.Finalize
        self._leaving = threading.Event()
        timeout = config.watchdog.timeout
        self._sentry = threading.Thread(
            target=self._stand_sentry, args=(roll_call, timeout), name="sentry", daemon=True
        )
        self._sentry.start()

    def expect(self, rank: int, size: int, seen_rank: int, seen_size: int, library: str) -> None:
        if (rank, size) != (seen_rank, seen_size):
            raise RunFailure(
                "launch",
                f"it was started as rank {rank} of {size}, but {library} sees rank {seen_rank} of "
                f"{seen_size}, so the ranks would not train one model. mpirun or srun, mpi4py and "
                f"Horovod must all use one MPI (here {self.library}); srun also needs a PMI, as in "
                "--mpi=pmix",
            )

    def broadcast(self, value: Value | None) -> Value:
        """Rank 0's value."""
        with self.heartbeat.waiting_for_others():
            result: Value = self._control.bcast(value)
        return result

    def gather(self, value: Value) -> list[Value]:
        """Every rank's value on rank 0, and nothing on the others."""
        with self.heartbeat.waiting_for_others():
            return self._control.gather(value) or []

    def all_gather(self, value: Value) -> list[Value]:
        with self.heartbeat.waiting_for_others():
            return self._control.allgather(value)

    def highest(self, value: int) -> int:
        from mpi4py import MPI

        with self.heartbeat.waiting_for_others():
            return int(self._control.allreduce(value, MPI.MAX))

    def barrier(self) -> None:
        with self.heartbeat.waiting_for_others():
            self._control.Barrier()

    def notify(self, notice: str) -> None:
        """Rank 0 only. It waits for nobody; each other rank must in time `await_notice`."""
        for rank in range(1, self.size):
            self._control.send(notice, dest=rank, tag=_NOTICE_TAG)

    def await_notice(self) -> str:
        with self.heartbeat.waiting_for_others():
            return str(self._control.recv(source=0, tag=_NOTICE_TAG))

    def post(self, rank: int, message: Any) -> None:
        """It waits for nobody, and that rank need never `collect` it."""
        self._posted = [request for request in self._posted if not request.Test()]
        self._posted.append(self._control.isend(message, dest=rank, tag=_POST_TAG))

    def collect(self) -> Any:
        """The next message that was posted to this rank, or None. Each sender's are in order."""
        message = self._control.improbe(tag=_POST_TAG)
        return message.recv() if message else None

    def leave(self, how: Exit) -> None:
        """Wait for every rank, since one that exits early gets rank 0 killed in mid-save."""
        self.heartbeat.beat("ending", patient=True)
        self.barrier()
        self.heartbeat.end(how)
        self.heartbeat.beat("shutting down")
        self.stand_down()
        self._finalize()

    def stand_down(self) -> None:
        """End the threads that use MPI, which must come before MPI itself ends."""
        self._leaving.set()
        self._sentry.join()
        for finish in self.on_leaving:
            finish()

    def _stand_sentry(self, roll_call: Any, timeout: float) -> None:
        """Find out for the guard whether the rank waits for others, and who is out of reach."""
        beats, called = self.heartbeat.beats, time.monotonic()
        heard = dict.fromkeys([0] if self.rank else range(1, self.size), called)
        call = None
        while not self._leaving.wait(_SENTRY_SECONDS):
            now = time.monotonic()
            while self.rank == 0 and (message := roll_call.improbe()):
                heard[message.recv()] = now
            if call is not None and call.Test():  # a synchronous send ends when it is received
                heard[0], call = now, None
            if self.rank and call is None and now - called > timeout / 4:
                call, called = roll_call.issend(self.rank, dest=0), now
            self.heartbeat.set_unheard(
                [rank for rank in heard if now - heard[rank] > timeout * 2 / 3]
            )
            if self.heartbeat.beats != beats:
                beats = self.heartbeat.beats
            elif (probe := self.at_exchange) and probe() and self.heartbeat.beats == beats:
                self.heartbeat.waiting = True


class Alone(World):
    """A plain process, which needs no MPI."""

    def __init__(self, heartbeat: Heartbeat, started: Started) -> None:
        self.heartbeat = heartbeat
        self.launch = started.launch
        self.rank, self.size = 0, 1
        self.algorithm = self.library = ""

    def broadcast(self, value: Value | None) -> Value:
        return cast(Value, value)

    def gather(self, value: Value) -> list[Value]:
        return [value]

    all_gather = gather

    def highest(self, value: int) -> int:
        return value

    def barrier(self) -> None:
        pass
