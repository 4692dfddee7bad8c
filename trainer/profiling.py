"""A window of steps recorded as a TensorFlow trace and a Horovod timeline."""

import time

import tensorflow as tf

from ringleader.configs.schema import Profile
from ringleader.trainer.attempt import Attempt
from ringleader.trainer.comm.collectives import Collectives
from ringleader.trainer.record.writers import Writers


class Profiler:
    def __init__(self, window: Profile | None, attempt: Attempt, collectives: Collectives) -> None:
        self._window = window
        self._attempt = attempt
        self._collectives = collectives
        self._open = False

    def follow(self) -> None:
        """Call between steps."""
        attempt = self._attempt
        if self._window is None:
            return
        within = 0 <= attempt.step - self._window.after < self._window.steps
        wanted = within and not (attempt.done or attempt.stopping)
        if wanted != self._open:
            self._open = wanted
            with attempt.aside("profiling"):
                attempt.recorder.summarise(self._start if wanted else self._stop)

    def _start(self, writers: Writers) -> None:
        self._path = writers.folder.new_timeline(self._attempt.step)
        self._path.parent.mkdir(parents=True, exist_ok=True)
        self._collectives.start_timeline(self._path)
        tf.profiler.experimental.start(str(self._path.parent))

    def _stop(self, writers: Writers) -> None:
        tf.profiler.experimental.stop()
        time.sleep(0.1)  # Horovod's writer drops what is still in its queue
        self._collectives.stop_timeline()
        self._attempt.recorder.say(f"the trace and the timeline are in {self._path.parent}")
