"""A script's process becomes a rank, until it exits."""

import atexit
import os
import sys
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from ringleader.cluster import protocol
from ringleader.cluster.guard.failures import as_failure
from ringleader.cluster.guard.heartbeat import Heartbeat
from ringleader.cluster.placement import Started
from ringleader.cluster.protocol import Exit
from ringleader.cluster.run.folder import RunFolder
from ringleader.cluster.run.saved_config import config_file
from ringleader.configs.errors import ApiError, UsageError
from ringleader.configs.loader import Loaded, load
from ringleader.configs.task_name import SCRIPT
from ringleader.trainer import task_process
from ringleader.trainer.distributed.rendezvous import Rendezvous
from ringleader.trainer.distributed.roll_call import RollCall
from ringleader.trainer.distributed.world import Alone, World
from ringleader.trainer.keras_adapter.checks.agreement import Agreement, Note
from ringleader.trainer.measuring.job import MeasuringJob
from ringleader.trainer.process.runtime import Runtime, plain_runtime, start_runtime
from ringleader.trainer.process.xla_cache import turn_on_xla_cache

if TYPE_CHECKING:
    from ringleader.trainer.keras_adapter.averaging import Averager

# A starter that sets one of these may have started other ranks, whatever else it leaves unsaid.
_STARTER_SIGNS = ("PMIX_RANK", "PMI_RANK")

_session: "Session | None" = None


class Session:
    def __init__(self, runtime: Runtime, loaded: Loaded, folder: RunFolder | None) -> None:
        """`folder` is the one that the launcher made, if it started the script."""
        self.runtime = runtime
        self.world = runtime.world
        self.loaded = loaded
        self.folder = folder
        self.measuring: MeasuringJob | None = None  # in a scaling study
        self.rendezvous = Rendezvous(self.world)
        self.roll_call = RollCall(self.world)
        self.finished_fits: Counter[RunFolder] = Counter()
        self.agreement = Agreement(self.warn)
        self.has_sharded = False
        self.shards: set[Hashable] = set()  # the identities of the arrays that `shard` has given
        self.after_broadcast: list[Callable[[list[Any]], None]] = []  # given the variables
        self._compared = False
        self._warnings: set[str] = set()

    @cached_property
    def averager(self) -> "Averager":
        """Made late, since its variable ends the time in which a script can configure devices."""
        from ringleader.trainer.keras_adapter.averaging import Averager

        return Averager(self.runtime, self.loaded.config.allreduce.compression)

    def warn(self, text: str) -> None:
        if self.world.rank == 0 and text not in self._warnings:
            self._warnings.add(text)
            print(f"warning: {text}", flush=True)

    def compare(self, notes_by_rank: Sequence[Sequence[Note]]) -> None:
        self._compared = True
        if self.world.rank == 0:
            self.agreement.compare(notes_by_rank)

    def compare_once(self) -> None:
        """A collective, for a loop whose steps have no messages for the notes to go along with."""
        if not self._compared:
            self.compare(self.rendezvous.all_gather("starting to train", self.agreement.take()))

    def end(self) -> None:
        error, heartbeat = getattr(sys, "last_value", None), self.world.heartbeat
        if error is None:
            # In this order, ranks that still need this one fail, wherever they are waiting.
            self.world.stand_down()
            self.compare(self.rendezvous.leave(self.agreement.take(deferred=False)))
            self.roll_call.discard()
            return
        interrupted = isinstance(error, KeyboardInterrupt)
        if heartbeat.failure is None and not interrupted:
            heartbeat.report(as_failure(error, heartbeat, in_script=True))
        sys.stdout.flush()
        sys.stderr.flush()
        # MPI's own ending would wait for ranks that are waiting for this one.
        os._exit(Exit.STOPPED if interrupted else Exit.FAILED)


def begin() -> Session | None:
    """The process's session, unless it has one already."""
    global _session
    if _session is not None:
        return None
    _refuse_if_late()
    path = os.environ.get(protocol.RUN_DIR)
    folder = RunFolder.at(path) if path else None
    loaded = load(config_file(folder) if folder else SCRIPT)
    if folder:
        turn_on_xla_cache()
    config, started, heartbeat = loaded.config, Started.read(), Heartbeat.attach()
    steps = os.environ.get(protocol.HEARTBEAT, "").rpartition(":")[0]
    if started.size == 1 and not (steps or any(name in os.environ for name in _STARTER_SIGNS)):
        _session = Session(plain_runtime(Alone(heartbeat, started)), loaded, folder)
    else:
        world = World(heartbeat, started, config)
        job = None
        if folder and steps:
            warmup, timed = map(int, steps.removeprefix(protocol.MEASURE_MARK).split(","))
            job = MeasuringJob(world, config, folder, warmup, timed)
        _session = Session(start_runtime(world, config.train), loaded, folder)
        _session.measuring = job
        atexit.register(_session.end)
        from ringleader.trainer.process.devices import check_devices

        runtime = _session.runtime
        check_devices(world.all_gather(runtime.on_gpu), runtime.collectives.for_gpus, _session.warn)
    for name, allowance in config.tolerate:
        if allowance:
            _session.warn(f"tolerate.{name} applies only to a task, and does nothing for a script")
    if config.log.rate_of:
        _session.warn("log.rate_of applies only to a task, and does nothing for a script")
    heartbeat.beat("running the script", patient=True)
    return _session


def rank() -> int:
    """This process's number, from 0."""
    return current().world.rank


def size() -> int:
    """How many ranks there are."""
    return current().world.size


def current() -> Session:
    if _session is None:
        _refuse_in_task()
        raise ApiError("call trainer.init() first, at the top of the script")
    return _session


def _refuse_in_task() -> None:
    if task_process.run_dir():
        raise ApiError(
            "a Task needs no ranks: trainer.rank(), size(), shard() and the like are for scripts. "
            "In a Task, on_record() and on_end() run on rank 0 alone, self.run_dir is the run's "
            "folder, and data() returns all the examples, which Ringleader shares out"
        )


def _refuse_if_late() -> None:
    if (
        "keras" in sys.modules
        and (backend := sys.modules["keras"].backend.backend()) != "tensorflow"
    ):
        raise UsageError(f"Keras is using {backend}; set KERAS_BACKEND=tensorflow")
    if "tensorflow" not in sys.modules:
        return
    from ringleader.trainer.compat.tf_internals import has_started

    if has_started():
        _refuse_in_task()
        raise ApiError(
            "trainer.init() comes too late to pin this rank's GPU and threads, because TensorFlow "
            "has started; call it before making any model, dataset, tensor or optimizer"
        )
