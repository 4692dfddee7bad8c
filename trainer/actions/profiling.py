"""A window of steps recorded as a TensorFlow trace and a Horovod timeline."""

import time
from functools import partial

import tensorflow as tf

from ringleader.configs.schema import Profile
from ringleader.trainer.controller import Controller
from ringleader.trainer.distributed.collectives import Collectives


class Profiler:
    def __init__(self, window: Profile | None, collectives: Collectives) -> None:
        self._window = window
        self._collectives = collectives
        self._open = False

    def follow(self, run: Controller) -> None:
        """Call between steps. A collective where the window opens or closes."""
        if self._window is None:
            return
        within = 0 <= run.progress.step - self._window.after < self._window.steps
        wanted = within and not (run.finished or run.stop.agreed)
        if wanted != self._open:
            self._open = wanted
            with run.paused("profiling"):
                run.claim.on_rank_0(partial(self._start if wanted else self._stop, run))

    def _start(self, run: Controller) -> None:
        path = run.claim.folder.new_timeline(run.progress.step)
        path.parent.mkdir(parents=True, exist_ok=True)
        self._collectives.start_timeline(path)
        tf.profiler.experimental.start(str(path.parent))

    def _stop(self, run: Controller) -> None:
        tf.profiler.experimental.stop()
        time.sleep(0.1)  # Horovod's writer drops what is still in its queue
        self._collectives.stop_timeline()
        place = run.claim.folder.new_timeline(run.progress.step).parent
        run.claim.say(f"the trace and the timeline are in {place}")
