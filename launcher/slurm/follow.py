"""`--wait`: showing a queued job's output until it ends."""

import signal
import time
from collections.abc import Sequence

from ringleader.cluster.guard.requests import request_stop
from ringleader.cluster.protocol import Exit
from ringleader.cluster.run.folder import RunFolder
from ringleader.cluster.run.records import JobRecord
from ringleader.cluster.run.status import Activity, last_outcome, stop_reason
from ringleader.launcher.console import say, tell
from ringleader.launcher.jobs.interrupts import Interrupts
from ringleader.launcher.jobs.job import Job
from ringleader.launcher.slurm import commands, entries
from ringleader.launcher.summary import announce, short


class Followed:
    """One job's log and state."""

    def __init__(self, job: Job, record: JobRecord) -> None:
        """Make this before the job is queued, so that earlier jobs' output is passed over."""
        self.job, self.record = job, record
        self.activity = Activity("unknown")
        log = job.folder.slurm_log
        self._shown = log.stat().st_size if log.exists() else 0
        self._closing = False

    @property
    def folder(self) -> RunFolder:
        return self.job.folder

    @property
    def has_ended(self) -> bool:
        return self.folder.job_end(self.record.id).exists()

    def show_output(self, label: str) -> None:
        if not self.folder.slurm_log.exists():
            return
        with self.folder.slurm_log.open("rb") as file:
            file.seek(self._shown)
            *lines, _ = file.read().split(b"\n")
        for line in lines:
            self._shown += len(line) + 1
            text = line.decode(errors="replace")
            # The result is told from the records, since a killed script leaves none in its log.
            self._closing = self._closing or text == entries.LAST_WORDS
            if not self._closing:
                say(label + text)

    def look(self, label: str) -> None:
        before, self.activity = self.activity, entries.activity(self.folder, self.record)
        now = self.activity
        if now != before and now.slurm_state == "PENDING" and now.slurm_reason:
            say(f"{label}job {now.job_id} is waiting ({now.slurm_reason})")
        if now.state == "pending" and stop_reason(self.folder, self.record.id):
            entries.cancel_waiting(self.record)


def follow(jobs: Sequence[Followed]) -> Exit:
    """The worst of the jobs' results. Ctrl-C stops them, as it does a local run."""
    interrupts = Interrupts()
    # A closed terminal ends only the following: the job goes on without its submitter.
    with interrupts.catching((signal.SIGINT, signal.SIGTERM)):
        exits = _follow(list(jobs), interrupts)
    return next((code for code in exits if code in (Exit.FAILED, Exit.USAGE)), max(exits))


def _follow(jobs: list[Followed], interrupts: Interrupts) -> list[Exit]:
    exits, labelled, asked = [], len(jobs) > 1, False
    began = next_look = time.monotonic()
    while jobs:
        if interrupts.insistent:
            commands.cancel([name for job in jobs for name in job.record.slurm_job_ids])
            return [Exit.STOPPED]
        now = time.monotonic()
        if (reason := interrupts.reason) and not asked:
            asked, began, next_look = True, now, now
            for job in jobs:
                request_stop(job.folder, job.record.id, reason)
            tell("saving and stopping; press Ctrl-C again to cancel the job and leave at once")
        due = now >= next_look
        if due:
            next_look = now + commands.polite_pause(now - began)
        for job in list(jobs):
            label = f"[{short(job.folder.path)}] " if labelled else ""
            if due or job.has_ended:
                job.look(label)
            job.show_output(label)
            if job.activity.state == "over":
                outcome = last_outcome(job.folder, job.activity)
                announce(job.folder, outcome, job.job.is_lasting_run)
                exits.append(outcome.exit)
                jobs.remove(job)
        time.sleep(0.3 if jobs else 0)
    return exits
