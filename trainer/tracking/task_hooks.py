"""A task's `on_record` and `on_end`, on a thread of their own, so that no rank hangs with one."""

import math
import sys
import threading
import time
import traceback
from collections import Counter, deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from itertools import takewhile

from ringleader.cluster.guard.failures import user_traceback
from ringleader.cluster.guard.heartbeat import Heartbeat
from ringleader.cluster.protocol import Exit
from ringleader.cluster.run.rescue import bound
from ringleader.cluster.run.tables import Row
from ringleader.configs.errors import UsageError
from ringleader.configs.schema import Config
from ringleader.configs.units import counted
from ringleader.trainer.tracking.tracker import Tracker
from ringleader.trainer.tracking.writers import CLOSE_SECONDS, Writers

Hook = Callable[..., object]

_STEP_SECONDS = 5.0  # that training waits for the rows of one step
_LOOK_SECONDS = 0.1
_MOST_WAITING = 20_000


class Guarded:
    """A hook whose exceptions become warnings: the first in full, and then their number."""

    def __init__(self, name: str, warn: Callable[[str], None]) -> None:
        self._name, self._warn = name, warn
        self._counts: Counter[str] = Counter()

    def call(self, step: int, work: Hook, *arguments: object) -> None:
        try:
            work(*arguments)
        except (Exception, SystemExit) as error:
            self._counts[kind := type(error).__name__] += 1
            if (count := self._counts[kind]) == 1:
                trace = error if isinstance(error, UsageError) else user_traceback(error).rstrip()
                self._warn(f"{self._name}() failed at step {step}; the run is not harmed:\n{trace}")
            elif math.log10(count).is_integer():
                self._warn(f"{self._name}() has failed {count} times with {kind}")


class TaskHooks(Tracker):
    def __init__(
        self,
        on_record: Hook | None,
        on_end: Hook | None,
        config: Config,
        heartbeat: Heartbeat,
        writers: Writers,
    ) -> None:
        self._on_record, self._on_end = on_record, on_end
        self._config, self._heartbeat, self._writers = config, heartbeat, writers
        self._recording = Guarded("on_record", writers.warn)
        self._calls = _Calls()
        self._row_step, self._until = -1, 0.0  # how long training waits for that step's rows
        self._was_behind = False
        self._missed = 0

    def log(self, split: str, position: Row, scores: Row, best: bool) -> None:
        if self._on_record is None:
            return
        if (behind := self._calls.pending) >= _MOST_WAITING:
            self._missed += 1
            return
        step, seconds = int(position["step"]), min(_STEP_SECONDS, self._config.watchdog.timeout / 4)
        if step != self._row_step:
            self._row_step, self._until = step, time.monotonic() + seconds
        self._calls.put(self._recording, step, self._on_record, split, step, position | scores)
        if not (behind or self._calls.wait(lambda: self._until) or self._was_behind):
            self._was_behind = True
            self._writers.warn(
                f"on_record() takes more than {seconds:g} s at step {step}, so training goes on "
                "beside it: it gets its rows late, and the weights that it sees are a later step's"
            )

    def end(self, step: int, how: Exit, reason: str | None) -> None:
        if not self._finish("on_record", how):
            self._missed += self._calls.abandon()
            self._calls = _Calls()
        if self._missed:
            self._writers.warn(f"on_record() has missed {counted(self._missed, 'row')} of metrics/")
        if self._on_end:
            self._writers.flush(CLOSE_SECONDS / 4)  # it may read the tables
            state = "finished" if how == Exit.FINISHED else "stopped"
            self._calls.put(Guarded("on_end", self._writers.warn), step, self._on_end, state)
            self._finish("on_end", how)
        self._calls.abandon()

    def _finish(self, name: str, how: Exit) -> bool:
        """The other ranks wait for `startup_timeout`, and a requeue has only the `save_margin`."""
        limits, began = self._config.watchdog, time.monotonic()
        asked = math.inf if how == Exit.FINISHED else began

        def deadline() -> float:
            nonlocal asked
            if self._heartbeat.stop:
                asked = min(asked, time.monotonic())
            return min(
                self._calls.since + bound(limits),
                began + limits.startup_timeout / 3,
                asked + self._config.resources.save_margin / 6,
            )

        if not (done := self._calls.wait(deadline)):
            self._writers.warn(
                f"{name}() has not returned in time, and the job ends without it; the "
                f"checkpoint is saved. It is at:\n{self._calls.stack()}"
            )
        return done


class _Calls:
    """Made in order, on one thread. A rank's exit does not wait for it."""

    def __init__(self) -> None:
        self.since = 0.0  # when the call under way began
        self._thread = 0
        self._executor = ThreadPoolExecutor(1, "hooks")
        self._futures: deque[Future[None]] = deque()

    @property
    def pending(self) -> int:
        while self._futures and self._futures[0].done():
            self._futures.popleft()
        return len(self._futures)

    def put(self, guarded: Guarded, step: int, hook: Hook, *arguments: object) -> None:
        def call() -> None:
            self.since, self._thread = time.monotonic(), threading.get_ident()
            guarded.call(step, hook, *arguments)

        if not self.pending:
            self.since = time.monotonic()
        self._futures.append(self._executor.submit(call))

    def wait(self, deadline: Callable[[], float]) -> bool:
        """Whether all have returned. The deadline may move meanwhile."""
        while self.pending and time.monotonic() < deadline():
            wait([self._futures[-1]], _LOOK_SECONDS)
        return not self.pending

    def abandon(self) -> int:
        """Returns how many will never be made."""
        self._executor.shutdown(wait=False, cancel_futures=True)
        return sum(future.cancelled() for future in self._futures)

    def stack(self) -> str:
        frame = sys._current_frames().get(self._thread)  # noqa: SLF001 (it is documented)
        inner_first = reversed(traceback.extract_stack(frame) if frame else [])
        own = list(takewhile(lambda x: x.filename != __file__, inner_first))
        return "".join(traceback.format_list(own[::-1])).rstrip()
