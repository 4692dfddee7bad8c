"""Rank 0's recorder: the lease, run.json, checkpoints, tables, summaries and the console."""

import os
import time
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import psutil

from ringleader.cluster.protocol import Exit
from ringleader.cluster.run import checkpoints, standing
from ringleader.cluster.run.folder import RunFolder
from ringleader.cluster.run.history import read_manifests
from ringleader.cluster.run.lease import Lease
from ringleader.cluster.run.ownership import refuse_foreign_results, table_names, write_config
from ringleader.cluster.run.records import AttemptRecord, Manifest, RunRecord
from ringleader.cluster.run.tables import Row
from ringleader.configs.errors import UsageError
from ringleader.configs.identity import difference, mathematics
from ringleader.configs.schema import Config
from ringleader.configs.task_name import SCRIPT, TaskName
from ringleader.configs.units import counted, in_words
from ringleader.trainer.comm.world import World
from ringleader.trainer.record.console import Console, format_scores
from ringleader.trainer.record.recorder import Earlier, Recorder

if TYPE_CHECKING:
    from ringleader.trainer.record.writers import Writers
    from ringleader.trainer.state.variables import State

_REFRESH_SECONDS = 10.0
_SALVAGE_SECONDS = 15.0


class ChiefRecorder(Recorder):
    def __init__(self, world: World, folder: RunFolder, config: Config) -> None:
        super().__init__(world)
        self._folder = folder
        self._config = config
        self._console = Console()
        self._shows_progress = config.task != SCRIPT  # a script has Keras's own display
        self._started = psutil.Process().create_time()
        self._fraction = 0.0
        self._pace: tuple[float, float] | None = None  # a time, and the fraction done by then
        self._per_second = 0.0

    def claim(self) -> Earlier:
        folder, config = self._folder, self._config
        refuse_foreign_results(folder, config)
        self._lease = Lease(folder, self._world.launch)
        standing.refuse_other_mathematics(folder, config)
        if warning := standing.source_warning(folder, config):
            self.say(warning)
        if standing.is_complete(folder, config):
            self.say(f"{folder.path} has already finished")
            return Earlier(complete=True)
        if not folder.config.exists():
            write_config(folder, config)
        self._run = RunRecord.read(folder.record) or RunRecord(mathematics={})
        self._earlier_splits = list(self._run.examples)
        last = self._run.attempts[-1] if self._run.attempts else None
        previous = self._lease.previous_owner
        if last and previous and previous.launch == last.launch:  # it died holding the lease
            last.updated = max(last.updated, self._lease.previous_beat)
        self._spent_before = sum(item.updated - item.started for item in self._run.attempts)
        if (
            config.resources.max_total_time
            and self._spent_before >= config.resources.max_total_time
        ):
            raise UsageError(
                f"this run has taken {in_words(self._spent_before)}, which uses up "
                "resources.max_total_time; raise that to go on"
            )
        if last is None or last.world_size != self._world.size or not folder.checkpoint_steps():
            return Earlier()
        return Earlier(threads=last.threads, xla=last.xla)

    def release(self) -> None:
        self._lease.release()

    def restore(self, state: "State", examples: Mapping[str, int]) -> Manifest | None:
        from ringleader.trainer.state.checkpoints import Store, load, saved_shapes

        self._store = Store(self._folder, self._config, self._lease.check)
        self._store.reserve(state)
        manifest = self._store.newest_whole(self.say)
        if manifest is None:
            self._run.mathematics = mathematics(self._config)
            self._run.task_sha256 = TaskName.parse(self._config.task).source_digest()
            self._run.examples = dict(examples)
            return None
        checkpoint, known = self._folder.checkpoint(manifest.step), self._run.examples
        both = known.keys() & examples.keys()
        counts = difference({s: known[s] for s in both}, {s: examples[s] for s in both})
        standing.refuse_changes(self._folder, "example counts", counts)
        shapes = difference(saved_shapes(checkpoint), state.shapes(), absent="absent")
        standing.refuse_changes(self._folder, "variables", shapes)
        known.update(examples)
        load(checkpoint, state)
        return manifest

    def restore_best(self, state: "State") -> int | None:
        from ringleader.trainer.state.checkpoints import load

        self._collect_save(wait=True)
        if self._run.best is None:
            self.warn("no checkpoint has a score, so the test uses the last weights")
            return None
        checkpoint = self._folder.checkpoint(self._run.best.step)
        checkpoints.verify(checkpoint)
        load(checkpoint, state)
        return self._run.best.step

    def begin(self, step: int, resumed: bool, facts: Mapping[str, Any]) -> None:
        from ringleader.trainer.record.writers import Writers

        self._attempt = AttemptRecord(
            launch=self._world.launch,
            started=self._started,
            updated=time.time(),
            first_step=step,
            step=step,
            saved_step=step,
            world_size=self._world.size,
            directory=os.getcwd(),
            slurm_job_id=os.environ.get("SLURM_JOB_ID"),
            **facts,
        )
        self._run.attempts.append(self._attempt)
        checkpoints.prune(self._folder, self._config)
        self._note_best()
        write_config(self._folder, self._config)
        self._write_record()
        names = table_names(self._config, self._earlier_splits)
        self._writers = Writers(self._folder, names, step if resumed else -1)
        attempt, ranks = self._attempt, self._world.size
        algorithm, library = attempt.allreduce["algorithm"], attempt.allreduce["library"]
        self.say(
            f"{f'resuming from step {step}' if resumed else 'training'} in {self._folder.path}\n"
            f"{counted(ranks, 'rank')} on {attempt.device.upper()}, "
            f"{counted(attempt.threads, 'thread')}"
            + (f" each; {algorithm} all-reduce by Horovod over {library}" if library else "")
        )

    def say(self, text: str) -> None:
        self._console.say(text)

    def progress(self, step: int, fraction: float) -> None:
        now = time.time()
        self._attempt.step, self._fraction = step, fraction
        self._pace = self._pace or (now, fraction)
        if self._shows_progress:
            self._console.progress(step, fraction)
        self._collect_save(wait=False)
        if now - self._attempt.updated > _REFRESH_SECONDS:
            self._write_record()
        cap = self._config.resources.max_total_time
        if cap and self._spent_before + now - self._started >= cap:
            self._world.pulse.ask_to_stop(Exit.STOPPED, "resources.max_total_time is used up")

    def row(self, split: str, position: Row, scores: Row, note: str = "") -> None:
        self._writers.row(split, position, scores)
        if not self._shows_progress:
            return
        where = f"step {position['step']:.0f}  epoch {position['epoch']:.2f}"
        if split != "train":
            self.say(f"{where}  {split}: {format_scores(scores)}{note}")
            return
        speed = f"{self._per_second:,.{2 * (self._per_second < 10)}f} examples/s"
        line = f"{where}  {format_scores(scores)}  {speed}{self._time_left()}"
        self._console.training(line, f"loss {scores['loss']:.4g}  {speed}")

    def throughput(
        self, step: int, recent: float, overall: float, seconds: Mapping[str, float]
    ) -> None:
        self._per_second = recent
        self._writers.events().scalars(step, {"examples_per_second": recent})
        self._attempt.examples_per_second = round(overall, 1)
        self._attempt.seconds = {name: round(value, 3) for name, value in seconds.items()}

    def alone(self, work: Callable[[], int]) -> int:
        return work()

    def summarise(self, write: Callable[["Writers"], None]) -> None:
        write(self._writers)
        self._writers.flush()

    def save(self, state: "State", manifest: Manifest) -> None:
        self._collect_save(wait=True)
        self._store.copy(state)
        others: list[dict[str, int]] = self._world.gather({})
        self._store.write(manifest, others[1:])

    def salvage(self) -> None:
        if hasattr(self, "_store"):
            self._store.wait(_SALVAGE_SECONDS)

    def end(self, how: Exit, reason: str | None) -> None:
        self._collect_save(wait=True)
        self._attempt.exit, self._attempt.stop_reason = how, reason
        self._write_record()
        self.release()
        word = "finished" if how == Exit.FINISHED else "saved and stopped"
        self.say(f"{word} at step {self._attempt.step}" + (f": {reason}" if reason else ""))

    def _collect_save(self, wait: bool) -> None:
        if manifest := self._store.finished(wait):
            self._attempt.saved_step = manifest.step
            self._note_best()
            self._write_record()

    def _note_best(self) -> None:
        manifests = read_manifests(self._folder)
        self._run.best = standing.best_checkpoint(self._folder, self._config.validation, manifests)

    def _write_record(self) -> None:
        self._lease.check()
        self._attempt.updated = time.time()
        self._run.write(self._folder.record)

    def _time_left(self) -> str:
        if self._pace is None or not self._pace[1] < self._fraction < 1:
            return ""
        then, done = self._pace
        left = (time.time() - then) * (1 - self._fraction) / (self._fraction - done)
        return f"  ETA {in_words(left if left < 600 else round(left / 60) * 60)}"
