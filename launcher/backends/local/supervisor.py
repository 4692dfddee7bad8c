"""A thread that starts a job's ranks, passes on their output, and restarts them after a loss."""

import json
import math
import os
import select
import socket
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import Future, wait
from contextlib import suppress
from contextvars import copy_context
from itertools import count
from pathlib import Path

from ringleader.cluster import protocol
from ringleader.cluster.guard.aftermath import VICTIM_GRACE_SECONDS
from ringleader.cluster.run import rescue
from ringleader.cluster.run.history import note_beginning, read_launch, read_launches
from ringleader.cluster.run.records import Failure, JobRecord, LaunchRecord, RankRecord
from ringleader.cluster.run.stop_requests import request_stop, stop_reason
from ringleader.cluster.run.whereabouts import Whereabouts
from ringleader.cluster.supervision import budget
from ringleader.cluster.supervision.failing_hosts import failing_hosts, is_loss
from ringleader.cluster.supervision.restart import Next, next_action
from ringleader.cluster.supervision.summaries import write_summary
from ringleader.cluster.supervision.verdict import Outcome
from ringleader.configs.errors import UsageError
from ringleader.launcher.backends.local import reaper
from ringleader.launcher.jobs.job import Job
from ringleader.launcher.messages import Progress, progress, say, tell
from ringleader.launcher.outage import Patience, sruns_silence
from ringleader.launcher.starters.choice import Starter

# How long mpirun may take to end a failed job by itself. It waits for ever on a lost host.
_CLEAN_UP_SECONDS = VICTIM_GRACE_SECONDS + 6


class Supervisor:
    def __init__(self, job: Job, record: JobRecord, starter: Starter, prepared: float) -> None:
        """`prepared`: the seconds that the launcher has spent on the job so far."""
        self.job, self.record = job, record
        self._starter = starter
        self._prepared = prepared
        self._whereabouts = Whereabouts(job.folder)
        self._failing: list[str] = []
        self._killed = False
        self._environment = dict(os.environ)  # the caller may set others for its next job
        self._outcome: Future[Outcome] = Future()
        # If this process ends first, the ranks lose their tether, and so save and stop.
        threading.Thread(target=copy_context().run, args=[self._supervise], daemon=True).start()

    def poll(self, seconds: float) -> Outcome | None:
        return self._outcome.result() if wait([self._outcome], seconds).done else None

    def kill(self) -> None:
        self._killed = True

    def _supervise(self) -> None:
        try:
            try:
                outcome = self._run()
            finally:
                with suppress(OSError):
                    self.job.folder.job_end(self.record.id).touch()
            self._outcome.set_result(outcome)
        except Exception as error:
            self._outcome.set_exception(error)

    def _run(self) -> Outcome:
        job, folder, name = self.job, self.job.folder, self.record.id
        started, began = time.time(), time.monotonic()
        ended = started  # each launch begins where the last one ended
        for number in count(1):
            config = folder.job_config(name) if number > 1 else None
            launch = LaunchRecord(
                id=f"{name}.{number}",
                host=socket.gethostname(),
                started=ended,
                prepared=self._prepared if number == 1 else 0.0,
            )
            note_beginning(folder, launch.id)
            launch.write(folder.launch_record(launch.id))
            launch.output = self._launch_patiently(launch.id, job.command(config))
            if cause := self._whereabouts.moved():
                return Outcome(protocol.Exit.FAILED, failure=Failure(kind="storage", cause=cause))
            launch.ended = ended = started + time.monotonic() - began
            with suppress(OSError):  # on a full disk, the verdict still has to be told
                launch.write(folder.launch_record(launch.id))
            write_summary(folder, read_launch(folder, launch.id))
            action = next_action(folder, launch.id, job.resources)
            if action.message:
                tell(action.message)
            if action.next is Next.END:
                failed = action.outcome.failure or self._killed or folder.failure_records(launch.id)
                if job.stages and failed:
                    self._unstage(launch.id, job.command(config))
                break
            self._avoid_failing_hosts()
        return action.outcome

    def _unstage(self, launch: str, arguments: list[str]) -> None:
        """Guards keep their node's copy of the data after a failure, for a restart."""
        variables = {protocol.LAUNCH: launch, protocol.RANKS: str(self._starter.ranks)}
        command = [*self._starter.command(variables), sys.executable, *arguments, protocol.UNSTAGE]
        with subprocess.Popen(
            [sys.executable, "-P", "-m", reaper.__name__, *command],
            cwd=self.job.directory,
            env=self._environment | variables,
            text=True,
            errors="replace",
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        ) as process:
            try:
                for line in process.communicate(timeout=protocol.UNSTAGE_SECONDS)[0].splitlines():
                    tell(line)
            except subprocess.TimeoutExpired:
                process.send_signal(reaper.KILL)

    def _avoid_failing_hosts(self) -> None:
        if self._starter.is_on_this_host:
            return
        hosts = failing_hosts(read_launches(self.job.folder, self.record.id))
        if not (new := ", ".join(host for host in hosts if host not in self._failing)):
            return
        self._failing = hosts
        try:
            if not (starter := self._starter.without(hosts)):
                raise UsageError("no spare slots are known to take its place")
            starter.check(self.job)
        except UsageError as error:
            tell(f"warning: {new} has failed more than once, but is not left out: {error}")
        else:
            tell(f"excluding {new}, which failed more than once")
            self._starter = starter

    def _launch_patiently(self, launch: str, arguments: list[str]) -> str:
        """srun gets no step while Slurm's controller is down."""
        folder, patience = self.job.folder, None
        while complaint := sruns_silence(output := self._launch(launch, arguments)):
            patience = patience or Patience()
            if read_launch(folder, launch).ranks or not patience.wait_out(complaint):
                break
            if self._killed or stop_reason(folder, self.record.id):
                break
        return output

    def _launch(self, launch: str, arguments: list[str]) -> str:
        """Run the ranks once. Returns the last that mpirun itself had to say."""
        variables = {
            protocol.LAUNCH: launch,
            protocol.RANKS: str(self._starter.ranks),
            protocol.TETHER: "1",
            **({protocol.PROGRESS: "1"} if progress.handlers else {}),
        }
        command = [*self._starter.command(variables), sys.executable, *arguments]
        for_reaper = {
            reaper.BOARD: str(self.job.folder.rescue_board(launch)),
            reaper.BOUND: str(rescue.bound(self.job.loaded.config.watchdog)),
        }
        source, sink = os.pipe()
        with open(source, "rb"), open(sink, "wb") as writing, tempfile.TemporaryFile() as errors:
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", reaper.__name__, *command],
                cwd=self.job.directory,
                env=self._environment | variables | for_reaper,
                stdin=subprocess.PIPE,
                stdout=writing,
                stderr=errors,
                # If we are killed, a pipe without a reader would end MPICH's before the ranks save.
                pass_fds=[source],
                # mpirun answers Ctrl-C by killing the ranks a second later, too soon to save.
                start_new_session=True,
            )
            writing.close()
            try:
                progress.info(Progress("running" if self.job.is_command else "starting"))
                self._follow(process, source, launch)
            finally:
                process.send_signal(reaper.KILL if self._killed else reaper.END)
                process.communicate()
                progress.info(None)
            errors.seek(max(0, errors.seek(0, os.SEEK_END) - 4000))
            return errors.read().decode(errors="replace")

    def _follow(self, process: subprocess.Popen[bytes], output: int, launch: str) -> None:
        job, unfinished, next_look, deadline = self.job, b"", 0.0, math.inf
        # A task's rank 0 keeps to the budget by itself.
        left = budget.seconds_left(job.folder, job.resources) if job.is_command else math.inf
        out_of_time = time.monotonic() + left
        # mpirun takes seconds to end ranks that have nothing left to do. A command's may have.
        hurries = self._starter.is_on_this_host and not job.is_command
        while time.monotonic() < deadline and not self._killed:
            chunk = os.read(output, 1 << 16) if select.select([output], [], [], 0.1)[0] else None
            *lines, unfinished = (unfinished + (chunk or b"")).split(b"\n")
            for line in lines:
                _pass_on(line.decode(errors="replace"))
            if not chunk and process.poll() is not None:
                return
            if chunk == b"":
                time.sleep(0.02)
            if time.monotonic() > next_look:
                next_look = time.monotonic() + (0.05 if hurries else 1)
                if time.monotonic() > out_of_time and not stop_reason(job.folder, self.record.id):
                    request_stop(job.folder, self.record.id, budget.USED_UP)
                if failures := job.folder.failure_records(launch):
                    deadline = min(deadline, time.monotonic() + _CLEAN_UP_SECONDS)
                    if hurries and any(map(_tells_of_a_loss, failures)):
                        process.send_signal(reaper.KILL)


def _tells_of_a_loss(path: Path) -> bool:
    """A culprit's record settles the verdict, and is in failures/ only once the rescue is over."""
    record = RankRecord.read_if_whole(path)
    failure = record.failure if record else None
    return bool(failure and failure.role == "culprit" and is_loss(failure))


def _pass_on(line: str) -> None:
    # The task's own output may have left a line unfinished before the mark.
    text, mark, event = line.partition(protocol.PROGRESS_MARK)
    if text or not mark:
        say(text)
    with suppress(ValueError):
        now = json.loads(event)
        progress.info(Progress(f"step {now['step']}", now["fraction"], now["text"]))
