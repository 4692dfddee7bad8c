"""The local back end: start the ranks, follow them, pass on a stop, and restart after a loss."""

import os
import select
import shlex
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from typing import BinaryIO

import psutil

from ringleader.cluster import processes, protocol
from ringleader.cluster.guard.guard import VICTIM_GRACE_SECONDS
from ringleader.cluster.guard.requests import request_stop
from ringleader.cluster.protocol import Exit
from ringleader.cluster.run.folder import RunFolder
from ringleader.cluster.run.history import read_launch, read_launches
from ringleader.cluster.run.records import JobRecord, LaunchRecord
from ringleader.cluster.run.standing import seconds_spent
from ringleader.cluster.run.status import Activity, stop_reason
from ringleader.cluster.run.verdict import Outcome, asks_to_continue, decide, describe, judge
from ringleader.configs.loader import resolved_text
from ringleader.launcher.console import RankStream, tell
from ringleader.launcher.horovod.install import ensure
from ringleader.launcher.jobs.interrupts import Interrupts
from ringleader.launcher.jobs.job import Job, new_job_id
from ringleader.launcher.jobs.program import check_command, uses_own_horovod
from ringleader.launcher.jobs.snapshot import git_commit
from ringleader.launcher.local.starters import Starter
from ringleader.launcher.summary import announce

# How long mpirun may take to end a failed job by itself. It waits for ever on a lost host.
_CLEAN_UP_SECONDS = VICTIM_GRACE_SECONDS + 6


def activity(folder: RunFolder, record: JobRecord) -> Activity:
    if folder.job_end(record.id).exists():  # its launcher may live on, as a sweep's does
        return Activity("over")
    if record.host != socket.gethostname() or record.pid is None or record.pid_started is None:
        return Activity("unknown")
    # Once its ranks hold the lease, the run counts as running.
    return Activity("pending" if processes.is_alive(record.pid, record.pid_started) else "over")


class Local:
    def __init__(self, starter: Starter, verbose: bool = False) -> None:
        self._verbose = verbose
        self._starter = starter
        self._interrupts = Interrupts()

    @property
    def signalled(self) -> bool:
        """Whether the user asked to stop during the last job, however that job then ended."""
        return self._interrupts.reason is not None

    def render(self, job: Job) -> str:
        return shlex.join([*self._starter.command(), sys.executable, *job.command()])

    def check(self, job: Job) -> None:
        if job.trains:
            job.loaded.check_ranks(self._starter.ranks)
        self._starter.check(job)
        if job.is_command:
            check_command(job)
        if uses_own_horovod(job):
            ensure(tell)

    def start(self, job: Job) -> Exit:
        if self._verbose:
            tell(self.render(job))
        processes.adopt_orphans()
        with self._interrupts.catching():
            name = self._record(job)
            outcome = self._run(job, name)
            with suppress(OSError):
                job.folder.job_end(name).touch()
        announce(job.folder, outcome, job.is_lasting_run)
        return outcome.exit

    def _record(self, job: Job) -> str:
        record = JobRecord(
            id=new_job_id(),
            backend="local",
            created=time.time(),
            directory=str(job.directory),
            ranks=self._starter.ranks,
            host=socket.gethostname(),
            pid=os.getpid(),
            pid_started=psutil.Process().create_time(),
            options=self._starter.options(),
            git_commit=git_commit(job.directory),
        )
        record.write(job.folder.job_record(record.id))
        job.folder.job_config(record.id).write_text(resolved_text(job.loaded.config), "utf-8")
        return record.id

    def _run(self, job: Job, name: str) -> Outcome:
        folder = job.folder
        for number in count(1):
            config = folder.job_config(name) if number > 1 else None
            launch = LaunchRecord(id=f"{name}.{number}", started=time.time())
            launch.write(folder.launch_record(launch.id))
            launch.output = self._launch(job, launch.id, job.command(config))
            launch.ended = time.time()
            with suppress(OSError):  # on a full disk, the verdict still has to be told
                launch.write(folder.launch_record(launch.id))
            stopped = stop_reason(folder, name)
            found = read_launch(folder, launch.id)
            outcome = judge(found, stopped)
            if not (outcome.failure or asks_to_continue(found)) or stopped or self.signalled:
                break
            decision = decide(read_launches(folder, name), job.resources, seconds_spent(folder))
            if not decision.go_on:
                if decision.reason:
                    tell(f"not restarting: {decision.reason}")
                break
            if outcome.failure:
                tell(describe(outcome.failure.model_copy(update={"details": ""})))
            tell(decision.reason or "restarting")
        return outcome

    def _launch(self, job: Job, launch: str, arguments: list[str]) -> str:
        """Run the ranks once. Returns the last that mpirun itself had to say."""
        with (
            RankStream("running" if job.is_command else "starting") as stream,
            tempfile.TemporaryFile() as complaints,
            _pipe() as (output, sink),
        ):
            variables = {
                protocol.LAUNCH: launch,
                protocol.RANKS: str(self._starter.ranks),
                protocol.TETHER: "1",
                **({protocol.PROGRESS: "1"} if stream.draws_bar else {}),
            }
            process = subprocess.Popen(
                [*self._starter.command(variables), sys.executable, *arguments],
                cwd=job.directory,
                env=os.environ | variables,
                stdin=subprocess.PIPE,
                stdout=sink,
                stderr=complaints,
                # If we are killed, a pipe without a reader would end MPICH's before the ranks save.
                pass_fds=[output.fileno()],
                # mpirun answers Ctrl-C by killing the ranks a second later, too soon to save.
                start_new_session=True,
            )
            sink.close()
            with process:
                try:
                    self._follow(process, output.fileno(), job, launch, stream)
                finally:
                    process.terminate()
                    with suppress(subprocess.TimeoutExpired):
                        process.wait(4)
                    processes.kill_descendants()
            complaints.seek(max(0, complaints.seek(0, os.SEEK_END) - 4000))
            return complaints.read().decode(errors="replace")

    def _follow(
        self,
        process: subprocess.Popen[bytes],
        output: int,
        job: Job,
        launch: str,
        stream: RankStream,
    ) -> None:
        unfinished, asked = b"", False
        next_look, deadline = 0.0, float("inf")
        while time.monotonic() < deadline:
            insistent, reason = self._interrupts.insistent, self._interrupts.reason
            if reason and not asked:
                asked = True
                request_stop(job.folder, protocol.job_of(launch), reason)
                stream.show("saving and stopping; press Ctrl-C again to end at once, unsaved")
            if insistent:
                # The guards, since mpirun would take two seconds over it. Their ranks follow.
                with suppress(psutil.Error):
                    for guard in psutil.Process(process.pid).children():
                        guard.kill()
                return
            chunk = os.read(output, 1 << 16) if select.select([output], [], [], 0.1)[0] else None
            *lines, unfinished = (unfinished + (chunk or b"")).split(b"\n")
            for line in lines:
                stream.show(line.decode(errors="replace"))
            if not chunk and process.poll() is not None:
                if process.returncode < 0:  # killed: its guards need a moment to say so
                    psutil.wait_procs(psutil.Process().children(), timeout=2)
                return
            if chunk == b"":
                time.sleep(0.02)
            if time.monotonic() > next_look:
                next_look = time.monotonic() + 1
                if job.folder.failure_records(launch):
                    deadline = min(deadline, time.monotonic() + _CLEAN_UP_SECONDS)


@contextmanager
def _pipe() -> Iterator[tuple[BinaryIO, BinaryIO]]:
    source, sink = os.pipe()
    with open(source, "rb") as reading, open(sink, "wb") as writing:
        yield reading, writing
