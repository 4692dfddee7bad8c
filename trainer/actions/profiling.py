"""A window of steps recorded as a TensorFlow trace and a Horovod timeline."""

import time
from collections.abc import Callable
from functools import partial

import tensorflow as tf

from ringleader.configs.schema import Profile
from ringleader.trainer.claim import Claim
from ringleader.trainer.controller import Controller
from ringleader.trainer.distributed.collectives import Collectives

_WAIT_SECONDS = 60.0


class Profiler:
    def __init__(self, window: Profile | None, collectives: Collectives) -> None:
        self._window = window
        self._collectives = collectives
        self._open = self._recording = False

    def follow(self, run: Controller) -> None:
        """Call between steps. A collective where the window opens or closes."""
        if self._window is None:
            return
        within = 0 <= run.progress.step - self._window.after < self._window.steps
        wanted = within and not (run.finished or run.stop.agreed)
        if wanted != self._open:
            self._open = wanted
            with run.paused("profiling"):
                run.claim.on_rank_0(partial(self._turn, run, wanted))

    def _turn(self, run: Controller, wanted: bool) -> None:
        work = partial(self._start, run.progress.step) if wanted else self._stop
        place = run.claim.folder.profile
        seconds = min(_WAIT_SECONDS, run.claim.config.watchdog.startup_timeout / 4)
        run.claim.writers.put(place, partial(self._once, work, run.claim), seconds=seconds)

    def _once(self, work: Callable[[Claim], None], claim: Claim) -> None:
        """The steps go by, so there is no use in trying again."""
        try:
            work(claim)
        except (OSError, tf.errors.OpError) as error:
            claim.warn(f"the profile cannot be written to {claim.folder.profile}: {error}")

    def _start(self, step: int, claim: Claim) -> None:
        path = claim.folder.new_timeline(step)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()  # Horovod would only log that it cannot
        tf.profiler.experimental.start(str(path.parent))
        self._collectives.start_timeline(path)
        self._recording = True

    def _stop(self, claim: Claim) -> None:
        if not self._recording:
            return
        self._recording = False
        try:
            tf.profiler.experimental.stop()
        finally:
            time.sleep(0.1)  # Horovod's writer drops what is still in its queue
            self._collectives.stop_timeline()
        claim.say(f"the trace and the timeline are in {claim.folder.profile}")
