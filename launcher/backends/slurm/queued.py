"""A job in Slurm's hands, for whoever waits for it: its output, its state and its end."""

import math
import time

from ringleader.cluster.protocol import Exit
from ringleader.cluster.run.records import JobRecord
from ringleader.cluster.run.stop_requests import stop_reason
from ringleader.cluster.supervision.status import Activity, last_outcome
from ringleader.cluster.supervision.verdict import Outcome
from ringleader.launcher.backends.base import polite_pause
from ringleader.launcher.backends.slurm import commands, entries
from ringleader.launcher.jobs.job import Job
from ringleader.launcher.messages import say


class QueuedJob:
    def __init__(self, job: Job, record: JobRecord, label: str = "") -> None:
        """Make this before the job is queued, so that earlier jobs' output is passed over."""
        self.job, self.record = job, record
        self._label = label
        self._activity = Activity("unknown")
        log = job.folder.slurm_log
        self._shown = log.stat().st_size if log.exists() else 0
        self._closing = self._killed = self._stopping = False
        self._began, self._looked = time.monotonic(), -math.inf

    def poll(self, seconds: float) -> Outcome | None:
        if self._killed:
            return Outcome(Exit.STOPPED, stop_reason(self.job.folder, self.record.id))
        now, folder = time.monotonic(), self.job.folder
        if not self._stopping and stop_reason(folder, self.record.id):
            self._stopping, self._began, self._looked = True, now, -math.inf
        has_ended = folder.job_end(self.record.id).exists()
        if now >= self._looked + (0.3 if has_ended else polite_pause(now - self._began)):
            self._looked = now
            self._look()
        self._show_output()
        if self._activity.state == "over":
            return last_outcome(self.job.folder, self._activity)
        time.sleep(seconds)
        return None

    def kill(self) -> None:
        commands.cancel(self.record.slurm_job_ids)
        self._killed = True

    def _look(self) -> None:
        before, now = self._activity, entries.activity(self.job.folder, self.record)
        if now != before and now.slurm_state == "PENDING" and now.slurm_reason:
            say(f"{self._label}job {now.job_id} is waiting ({now.slurm_reason})")
        if now.state == "pending" and self._stopping:
            entries.cancel_waiting(self.record)
        self._activity = now

    def _show_output(self) -> None:
        if not (log := self.job.folder.slurm_log).exists():
            return
        with log.open("rb") as file:
            file.seek(self._shown)
            *lines, _ = file.read().split(b"\n")
        for line in lines:
            self._shown += len(line) + 1
            text = line.decode(errors="replace")
            # The result is told from the records, since a killed script leaves none in its log.
            self._closing = self._closing or text == entries.LAST_WORDS
            if not self._closing:
                say(self._label + text)
