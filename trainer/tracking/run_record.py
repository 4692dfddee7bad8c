"""run.json: what a run is, and how each of its attempts went."""

import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial

from ringleader.cluster.files import write_atomically
from ringleader.cluster.protocol import Exit
from ringleader.cluster.run import resume_rules
from ringleader.cluster.run.checkpoint_index import CheckpointIndex
from ringleader.cluster.run.folder import RunFolder
from ringleader.cluster.run.records import Amendment, AttemptRecord, Module, RunRecord
from ringleader.cluster.run.saved_config import write_config
from ringleader.cluster.supervision.summaries import summarise_previous
from ringleader.configs.identity import difference, mathematics
from ringleader.configs.schema import Config
from ringleader.configs.task_name import TaskName, file_digest
from ringleader.trainer.tracking.timing import Throughput
from ringleader.trainer.tracking.tracker import Tracker
from ringleader.trainer.tracking.writers import Writers

_REFRESH_SECONDS = 10.0


class RunRecorder(Tracker):
    def __init__(
        self,
        folder: RunFolder,
        config: Config,
        run: RunRecord,
        writers: Writers,
        now: Callable[[], float] = time.time,
        timesheet: Callable[[], dict[str, float]] = dict,
    ) -> None:
        """`timesheet` gives the seconds that this attempt has booked so far."""
        self._folder, self._config, self._run = folder, config, run
        self._writers = writers
        self._index = CheckpointIndex(folder)
        self._now = now
        self._timesheet = timesheet
        self._amendments = run.amendments
        self._until: int | None = None

    def follow(self, amendments: list[Amendment], until: int | None) -> None:
        """They are recorded after a step or a stop, so a job that cannot train amends nothing.

        At the step `until`, the launch goes on with another attempt.
        """
        self._amendments, self._until = amendments, until

    def define(self, examples: Mapping[str, int]) -> None:
        """For a run with no checkpoint: from now on, a resume must match this."""
        self._run.mathematics = mathematics(self._config)
        self._run.task_sha256 = TaskName.parse(self._config.task).source_digest()
        self._run.examples = dict(examples)
        self._run.amendments, self._run.modules = [], {}

    def check_examples(self, examples: Mapping[str, int]) -> None:
        """For a resume: a split may be new, but none may have changed its size."""
        known = self._run.examples
        both = known.keys() & examples.keys()
        counts = difference({s: known[s] for s in both}, {s: examples[s] for s in both})
        resume_rules.refuse_changes(self._folder, "example counts", counts)
        known.update(examples)

    def begin(self, attempt: AttemptRecord, resumed: bool) -> None:
        summarise_previous(self._folder, attempt.launch)
        attempt.restored, attempt.saved_step = attempt.updated, attempt.first_step
        self._run.attempts.append(attempt)
        for name, path in TaskName.parse(self._config.task).imports().items():
            if name not in self._run.modules:
                self._run.modules[name] = Module(path=str(path), sha256=file_digest(path))
        write_config(self._folder, self._config)
        self._find_best()
        self._refresh()
        self._run.write(self._folder.record)  # or fail, as it proves that the other files are ours

    def progress(self, step: int, fraction: float) -> None:
        self._attempt.step = step
        is_news, self._run.amendments = self._run.amendments != self._amendments, self._amendments
        if is_news or self._now() - self._attempt.updated > _REFRESH_SECONDS:
            self._write()

    def throughput(self, step: int, throughput: Throughput) -> None:
        self._attempt.examples_per_second = round(throughput.overall, 1)
        self._attempt.seconds = {name: round(x, 3) for name, x in throughput.seconds.items()}

    def saved(self, step: int) -> None:
        self._attempt.saved_step = step
        self._find_best()
        self._write()

    def end(self, step: int, how: Exit, reason: str | None) -> None:
        self._run.amendments = self._amendments
        if (step, how) != (self._until, Exit.INTERRUPTED):  # or that would hide a later failure
            self._attempt.exit, self._attempt.stop_reason = how, reason
        self._write()

    @property
    def _attempt(self) -> AttemptRecord:
        return self._run.attempts[-1]

    def _find_best(self) -> None:
        with suppress(OSError):
            self._run.best = self._index.best(self._config.validation)

    def _refresh(self) -> None:
        self._attempt.updated = self._now()
        self._attempt.timesheet = self._timesheet()

    def _write(self) -> None:
        self._refresh()
        path = self._folder.record
        self._writers.put(path, partial(write_atomically, path, self._run.text()), replaces=True)
