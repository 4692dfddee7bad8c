"""One rank's attempt to save the last completed step, with no help from the others."""

import shutil
import threading
import time
from contextlib import AbstractContextManager
from functools import partial

from ringleader.cluster.run.adoption import FOLLOWS
from ringleader.cluster.run.lease import last_taken_by
from ringleader.cluster.run.records import MANIFEST, Manifest
from ringleader.cluster.run.retention import Retention
from ringleader.trainer.checkpoint.completed import CannotRescue, Completed, LastCompleted
from ringleader.trainer.checkpoint.snapshot import StateCopy
from ringleader.trainer.checkpoint.writing import publish
from ringleader.trainer.controller import Controller

# For an update that is under way to end.
_SETTLE_SECONDS = 5.0
_FLUSH_SECONDS = 2.0


class StepSaver:
    """Rank 0 writes an ordinary checkpoint. Any other rank leaves one under failures/."""

    def __init__(self, controller: Controller, last_completed: LastCompleted) -> None:
        self._run, self._last_completed = controller, last_completed
        self._folder = controller.claim.folder
        self._place = self._folder.rescue(controller.world.launch)
        self.has_raised = False  # so an update that is half made will stay so
        self._copy = StateCopy()
        self._spare: Manifest | None = None  # whose state `_copy` holds
        self._using_copy = threading.Lock()

    def keep_spare(self, manifest: Manifest) -> None:
        """Copy a best or permanent checkpoint too, in case rank 0 dies while it writes it."""
        with self._using_copy:
            self._spare = None
            try:
                if completed := self._last_completed():
                    self._copy.take(completed.state)
                    self._spare = manifest
            except (CannotRescue, MemoryError):
                self._copy = StateCopy()

    def is_saved(self) -> bool:
        completed = self._last_completed()
        return completed is not None and completed.step <= self._newest()

    def save(self, while_copying: AbstractContextManager[object]) -> int:
        """Returns the step that the run can now go on from. No step may start during the copy."""
        take = partial(self._take, while_copying)
        if owner := self._run.claim.owner:
            owner.store.rescue(take)
            self._run.saved(step := max(self._newest(), 0))
            owner.writers.flush(_FLUSH_SECONDS)
            return step
        with self._using_copy:
            spare, self._spare = self._spare, None
            if spare and spare.step > self._newest():
                self._leave(spare)
            if manifest := take(self._copy):
                self._leave(manifest)
        return manifest.step if manifest else max(self._newest(), 0)

    def _leave(self, manifest: Manifest) -> None:
        target = self._place.checkpoint(manifest.step)

        def make_room() -> None:
            self._check_folder()
            shutil.rmtree(target, ignore_errors=True)  # an earlier precaution's

        self._copy.check(manifest.step, [])
        manifest.weights_sha256 = self._copy.weights_sha256()
        manifest.values[FOLLOWS] = self._folder.checkpoint_steps()[-1:]
        self._check_folder()
        publish(self._copy, manifest, target, make_room)
        Retention(self._place, self._run.claim.config).prune()

    def _check_folder(self) -> None:
        if last_taken_by(self._folder) != self._run.world.launch:
            raise CannotRescue("the run folder is no longer this job's")

    def _take(
        self, while_copying: AbstractContextManager[object], copy: StateCopy
    ) -> Manifest | None:
        """Fill the copy, unless a checkpoint has the step."""
        deadline = time.monotonic() + _SETTLE_SECONDS
        with while_copying:
            while True:
                with self._run.lock:
                    before = self._last_completed()
                    if before and before.step <= max(self._newest(), 0):
                        return None
                    if before and (manifest := self._describe(before)):
                        copy.take(before.state)
                        after = self._last_completed()
                        if after and (after.step, after.version) == (before.step, before.version):
                            return manifest
                if self.has_raised or time.monotonic() > deadline:
                    raise CannotRescue("its update was left half made")
                time.sleep(0.02)

    def _describe(self, completed: Completed) -> Manifest | None:
        last = self._run.checkpoints.last_lasting
        if last and last.step != completed.step and not self._is_written(last):
            raise CannotRescue(f"the run would lack its checkpoint of step {last.step}")
        return self._run.manifest_at(completed.step, completed.examples, completed.values)

    def _is_written(self, wanted: Manifest) -> bool:
        """Its step may have been saved before it was scored."""
        for folder in (self._folder, self._place):
            if found := Manifest.read_if_whole(folder.checkpoint(wanted.step) / MANIFEST):
                return (bool(found.scores), found.permanent) == (
                    bool(wanted.scores),
                    wanted.permanent,
                )
        return False

    def _newest(self) -> int:
        return max(self._folder.checkpoint_steps(), default=-1)
