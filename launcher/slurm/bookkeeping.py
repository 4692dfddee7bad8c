"""What the batch script asks Python: `python -m ...bookkeeping begin|terminated|end`.

It keeps the job's records and decides what comes next. It may run inside a container that has no
Slurm commands, so the script tells it what squeue says and carries out the answer.
"""

import argparse
import math
import os
import sys
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from ringleader.cluster.guard.requests import request_stop
from ringleader.cluster.protocol import ANSWER_MARK, Exit, job_of
from ringleader.cluster.run import lease
from ringleader.cluster.run.folder import RunFolder
from ringleader.cluster.run.history import read_launch, read_launches
from ringleader.cluster.run.ownership import refuse_if_foreign
from ringleader.cluster.run.records import Failure, JobRecord, LaunchRecord
from ringleader.cluster.run.standing import is_complete, refuse_other_mathematics
from ringleader.cluster.run.status import stop_reason
from ringleader.cluster.run.verdict import (
    Decision,
    Outcome,
    asks_to_continue,
    decide,
    describe,
    judge,
)
from ringleader.configs.errors import UsageError
from ringleader.configs.loader import load
from ringleader.configs.units import in_words
from ringleader.launcher.console import tell
from ringleader.launcher.jobs.job import Job
from ringleader.launcher.slurm import entries
from ringleader.launcher.slurm.events import CANCELLED, Seen
from ringleader.launcher.slurm.request import worth_a_job
from ringleader.launcher.summary import announce

ASKED = "the command exited with 75"


@dataclass(frozen=True)
class Answer:
    exit: Exit | None = None  # None starts the ranks
    requeue: bool = False
    minutes: int = 0  # a new, lower time limit
    cancel: tuple[str, ...] = ()

    def __str__(self) -> str:
        step = "start" if self.exit is None else int(self.exit)
        return f"{step} {'yes' if self.requeue else 'no'} {self.minutes} {' '.join(self.cancel)}"


class Books:
    def __init__(self, told: argparse.Namespace) -> None:
        self._told = told
        self._folder = folder = RunFolder.at(told.run_dir)
        self._name = job_of(told.launch)
        config = folder.job_config(self._name)
        self._job = Job(load(config), (str(config),), folder, told.module)
        self._seen = Seen.parse(told.seen, int(os.environ.get("SLURM_RESTART_COUNT", 0)))
        self._event = self._seen.event(bool(told.warned))
        record = JobRecord.read(folder.job_record(self._name))
        self._recorded = record is not None
        ids = record.slurm_job_ids if record else []
        place = ids.index(told.id) if told.id in ids else len(ids)
        self._earlier, self._later = ids[:place], tuple(ids[place + 1 :])

    def begin(self) -> Answer:
        """A dead batch node reports no end, so whether to go on is asked here again."""
        folder, told, config = self._folder, self._told, self._job.loaded.config
        if not self._recorded:
            self._adopt()
        launches = read_launches(folder, self._name)
        if folder.job_end(self._name).exists():
            return self._finish(self._outcome(launches[-1].id) if launches else None)
        if self._earlier and not any(f".{self._earlier[-1]}-" in x.id for x in launches):
            return self._finish(None, f"job {self._earlier[-1]} before it never got to train")
        if stop_reason(folder, self._name):
            return self._finish(None)
        if self._job.trains and is_complete(folder, config):
            return self._finish(Outcome(Exit.FINISHED))
        if launches:
            last, decision = launches[-1], self._decide()
            if not decision.go_on:
                return self._finish(self._outcome(last.id), decision.reason)
            if (failure := judge(last).failure) and not (last.record and last.record.ended):
                _tell_of_restart(failure, decision)

        LaunchRecord(id=told.launch, started=time.time() - told.seconds).write(
            folder.launch_record(told.launch)
        )
        tell(f"--- {time.strftime('%Y-%m-%d %H:%M:%S')}: job {told.id} starts {told.ranks} ranks")
        return Answer(minutes=self._lower_limit(first=not launches))

    def terminated(self) -> Answer:
        """Do what must not wait for the ranks, since the script may be killed with them."""
        if self._event == CANCELLED:
            request_stop(self._folder, self._name, CANCELLED)
            return Answer(cancel=self._later)
        self._note(ended=None)
        return Answer(requeue=self._seen.ending and self._requeues() and self._time_remains())

    def end(self) -> Answer:
        told, event = self._told, self._event
        if event == CANCELLED and not stop_reason(self._folder, self._name):
            request_stop(self._folder, self._name, CANCELLED)
        self._note(ended=time.time())
        outcome = self._outcome(told.launch)
        if stop_reason(self._folder, self._name):
            return self._finish(outcome)
        if not (decision := self._decide()).go_on:
            return self._finish(outcome, decision.reason)
        failure = outcome.failure
        if failure is None and event is None:
            event = ASKED if asks_to_continue(read_launch(self._folder, told.launch)) else None
        if failure is None and event is None:
            return self._finish(outcome, "Slurm gave no time warning and did not pre-empt it")
        by_slurm = self._seen.requeued or self._requeues() or bool(self._later)
        # A node that was lost or cut off needs a new allocation. A killed rank does not.
        here = failure is not None and event is None and (failure.kind == "killed" or not by_slurm)
        if not (here or by_slurm):
            return self._finish(outcome, "no further job is queued")
        if failure:
            _tell_of_restart(failure, decision)
        else:
            tell(f"interrupted ({event}); the run continues when Slurm starts it again")
        return Answer() if here else Answer(Exit.INTERRUPTED, requeue=self._requeues())

    def _adopt(self) -> None:
        """Plain sbatch queued the script, so what `submit` does first is done now."""
        job, folder = self._job, self._folder
        refuse_if_foreign(folder)
        if owner := lease.owner(folder):
            raise owner.refusal(folder)
        if job.trains:
            refuse_other_mathematics(folder, job.loaded.config)
        code = Path(self._told.code)
        job = replace(job, code=code if code.exists() else None)
        sys.path.insert(0, os.getcwd())  # where `module:Class` is looked for first
        entries.open_job(job, self._name, self._told.ranks, self._told.sbatch_arg, [self._told.id])

    def _note(self, ended: float | None) -> None:
        launch = self._told.launch
        path, errors = self._folder.launch_record(launch), self._folder.starter_errors(launch)
        record = LaunchRecord.read(path) or LaunchRecord(id=launch, started=time.time())
        record.ended, record.note = ended, self._event
        if ended and errors.exists():
            record.output = errors.read_text(errors="replace")[-4000:]
            errors.unlink()
        self._write(record)

    def _write(self, record: LaunchRecord) -> None:
        with suppress(OSError):  # on a full disk, the verdict still has to be told
            record.write(self._folder.launch_record(record.id))

    def _outcome(self, launch: str) -> Outcome:
        found = read_launch(self._folder, launch)
        outcome = judge(found, stop_reason(self._folder, self._name))
        if found.record and found.record.note and outcome.exit == Exit.INTERRUPTED:
            return Outcome(outcome.exit, found.record.note)
        return outcome

    def _decide(self) -> Decision:
        resources = self._job.resources
        launches = read_launches(self._folder, self._name)
        decision = decide(launches, resources, entries.seconds_used(self._folder))
        if decision.go_on and not self._time_remains():
            cap = in_words(resources.max_total_time or 0)
            return Decision(False, f"resources.max_total_time ({cap}) is used up")
        return decision

    def _seconds_left(self) -> float | None:
        cap = self._job.resources.max_total_time
        return None if cap is None else cap - entries.seconds_used(self._folder)

    def _time_remains(self) -> bool:
        left = self._seconds_left()
        return left is None or worth_a_job(left, self._told.margin)

    def _lower_limit(self, first: bool) -> int:
        """The minutes that are left of the total time, if they are fewer than the job's limit."""
        left, limit = self._seconds_left(), self._seen.time_limit
        # A limit counts from the start of the allocation, so it is set before the first ranks only.
        if left is None or not self._told.launch.endswith("-1"):
            return 0
        minutes = max(1, (math.ceil if first else math.floor)(left / 60))
        return minutes if limit is None or 60 * minutes < limit else 0

    def _requeues(self) -> bool:
        return self._told.continuation == "requeue" and self._seen.may_requeue

    def _finish(self, outcome: Outcome | None, reason: str | None = None) -> Answer:
        outcome = outcome or Outcome(Exit.STOPPED, stop_reason(self._folder, self._name) or reason)
        if reason:
            tell(f"not continuing: {reason}")
        if reason and outcome.exit == Exit.INTERRUPTED:  # so that `status` tells it too
            outcome = replace(outcome, stop_reason=f"{outcome.stop_reason}; {reason}")
            if record := read_launches(self._folder, self._name)[-1].record:
                record.note = outcome.stop_reason
                self._write(record)
        tell(entries.LAST_WORDS)
        with suppress(OSError):
            self._folder.job_end(self._name).write_text(reason or "")
        announce(self._folder, outcome, self._job.is_lasting_run)
        # A job that Slurm has put back would wait in the queue only to find nothing to do.
        again = (self._told.id,) if self._seen.requeued else ()
        return Answer(outcome.exit, cancel=(*self._later, *again))


def _tell_of_restart(failure: Failure, decision: Decision) -> None:
    tell(f"{describe(failure.model_copy(update={'details': ''}))}\n{decision.reason}")


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("event", choices=("begin", "terminated", "end"))
    for name in ("run-dir", "code", "launch", "id", "seen", "warned", "module", "continuation"):
        parser.add_argument(f"--{name}", required=True)
    for name in ("seconds", "ranks", "margin"):
        parser.add_argument(f"--{name}", type=int, required=True)
    parser.add_argument("--sbatch-arg", action="append", default=[])
    told = parser.parse_args()
    # The script reads standard output for the answer, and standard error is its log.
    with os.fdopen(os.dup(1), "w") as script:
        os.dup2(2, 1)
        try:
            answer = getattr(Books(told), told.event)()
        except UsageError as error:
            tell(f"error: {error}")
            answer = Answer(Exit.USAGE)
        print(f"\n{ANSWER_MARK}{answer}", file=script)


if __name__ == "__main__":
    main()
