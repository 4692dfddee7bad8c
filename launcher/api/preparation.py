"""Making a run folder ready for a job, in a way that a refusal can undo."""

import time
from contextlib import suppress
from pathlib import Path

from ringleader.cluster.files import unused
from ringleader.cluster.run import checkpoints, lease, recovery
from ringleader.cluster.run.course import Course, describe
from ringleader.cluster.run.folder import RunFolder
from ringleader.cluster.run.history import read_attempts, read_jobs, read_launches
from ringleader.cluster.run.ownership import discard_if_unused
from ringleader.cluster.run.records import RunRecord
from ringleader.configs.errors import UsageError
from ringleader.launcher.jobs import snapshot
from ringleader.launcher.jobs.job import Job
from ringleader.launcher.messages import say, tell
from ringleader.launcher.summary import short


class Preparation:
    def __init__(self, job: Job) -> None:
        self._job, self._folder = job, job.folder
        self._is_new = not job.folder.path.exists()
        self._new_parents = [parent for parent in job.folder.path.parents if not parent.exists()]
        self._attempts = 0  # once it has gone back
        self._later: Path | None = None
        self._old: Path | None = None

    def make(self) -> None:
        job, folder = self._job, self._folder
        if job.back_to is not None:
            self._later = _go_back(folder, job.back_to)
            self._attempts = len(read_attempts(folder))
        if job.fresh and folder.is_run():
            self._old = set_old_run_aside(folder)
        job.make_folder()
        snapshot.make_current(folder, job.code)

    def undo(self) -> None:
        """Some mistakes show only to the task or to sbatch. They too leave all as it was."""
        folder = self._folder
        if lease.owner(folder):
            return
        self.take_back()
        if self._is_new or self._old:
            # Whatever a command has printed may be a result.
            ran = self._job.is_command and any(launch.ranks for launch in read_launches(folder))
            if not ran and len(read_jobs(folder)) <= 1 and discard_if_unused(folder) and self._old:
                self._old.rename(folder.path)
                say("the old run is back in its place")
        for parent in self._new_parents:
            with suppress(OSError):
                parent.rmdir()

    def take_back(self) -> None:
        """What going back has set aside, unless the job got as far as restoring the state."""
        folder = self._folder
        if self._later and not lease.owner(folder) and len(read_attempts(folder)) == self._attempts:
            if (record := self._later / folder.record.name).exists():
                record.replace(folder.record)
            checkpoints.take_back(folder, self._later)
            say("the later checkpoints are back in their place")


def hold(folder: RunFolder) -> lease.Lease:
    """The lease, for the launcher's own changes to the checkpoints."""
    recovery.clear_lease(folder, lambda text: tell(f"warning: {text}"))
    return lease.Lease(folder, "resume.0")


def _go_back(folder: RunFolder, step: int) -> Path | None:
    with hold(folder):
        checkpoints.verify(folder.checkpoint(step))
        later = [other for other in folder.checkpoint_steps() if other > step]
        run = RunRecord.read_if_whole(folder.record) or RunRecord(mathematics={})
        course = Course(begun=run.mathematics, amendments=run.amendments)
        given_up = [x for x in course.listed() if x["step"] >= step]
        if not (later or given_up):
            return None
        place = checkpoints.set_aside(folder, later, f"after-step-{step}")
        if given_up:
            run.write(place / folder.record.name)
            run.amendments = course.before(step).amendments
            run.write(folder.record)
    say(f"back at step {step}; the later checkpoints and rows are kept in {short(place)}")
    for amendment in given_up:
        say(f"set aside with them is the amendment {describe(amendment)}")
    return place


def set_old_run_aside(folder: RunFolder) -> Path:
    old = set_aside(folder.path, f"old-{time.strftime('%Y%m%d-%H%M%S')}")
    say(f"the old run is now {short(old)}")
    return old


def set_aside(folder: Path, ending: str) -> Path:
    """Make room for --fresh. Returns where the folder is now."""
    if Path.cwd().is_relative_to(folder.resolve()):
        raise UsageError(f"--fresh would move {folder}, which is the working directory")
    return folder.rename(unused(folder.with_name(f"{folder.name}.{ending}")))
