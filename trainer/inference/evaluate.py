"""Scoring a run's checkpoints apart from its training, which may still be going on."""

import json
import subprocess
import sys
import time
from contextlib import ExitStack, closing
from enum import Enum
from functools import partial

from ringleader.cluster.run import lease
from ringleader.cluster.run.evaluations import (
    CheckpointScores,
    EvaluationResults,
    Selection,
    describe_data,
    scored_limit,
    scores_line,
)
from ringleader.cluster.run.folder import RunFolder
from ringleader.cluster.run.json_record import DamagedRecord
from ringleader.cluster.run.records import TENSORS, Manifest
from ringleader.cluster.run.resume_rules import changed_source
from ringleader.configs.errors import UsageError
from ringleader.configs.loader import Loaded
from ringleader.configs.schema import Config
from ringleader.trainer.building.sampling import scoring_warnings
from ringleader.trainer.checkpoint.formats.own import CheckpointReader, CheckpointRemoved
from ringleader.trainer.control.stopping import Interrupted
from ringleader.trainer.control.tolerance import PassOver, Tolerance
from ringleader.trainer.evaluation.scoring import Scorer
from ringleader.trainer.inference.per_example import PerExampleCsv
from ringleader.trainer.inference.restoring import RestoredTask, open_chosen, trained_with_xla, warn
from ringleader.trainer.process.runtime import Runtime

_LOOK_SECONDS = 0.5
_ASK_SECONDS = 15.0


class QueueState(Enum):
    SCORE, WAIT, END = range(3)


class CheckpointQueue:
    """Rank 0's: which checkpoint comes next."""

    def __init__(
        self,
        run: RunFolder,
        config: Config,
        results: EvaluationResults,
        selection: Selection,
        watch: bool,
    ) -> None:
        self.results = results
        self.checkpoint: CheckpointReader | None = None
        self._run, self._config, self._selection = run, config, selection
        self._live = watch
        self._ask_at = 0.0
        self._dealt_with: set[tuple[int, str | None]] = set()

    def advance(self) -> QueueState:
        first = self.checkpoint is None
        if self.checkpoint:
            self.checkpoint.close()
        if self._selection.every is None:
            return QueueState.SCORE if first and self._open_one() else QueueState.END
        # Asked before the checkpoints are listed, so that a run's last one cannot slip between.
        self._live = self._live and self._goes_on()
        if self._open_among_all(self._selection.every):
            return QueueState.SCORE
        return QueueState.WAIT if self._live else QueueState.END

    def _open_one(self) -> bool:
        choice = self._selection.checkpoint
        if choice.isdecimal() and int(choice) not in self._run.checkpoint_steps():
            print(f"step {choice}: skipped, since the run has removed it meanwhile")
            return False
        self.checkpoint = open_chosen(self._run, self._config, choice)
        return self._is_new(self.checkpoint.manifest)

    def _is_new(self, manifest: Manifest) -> bool:
        if entry := self.results.find(manifest, self._selection.per_example):
            print(f"{scores_line(entry)}  (scored before)")
        return entry is None

    def _open_among_all(self, every: int) -> bool:
        self.checkpoint = None
        averaged = self._config.train.moving_average is not None
        for manifest in self.results.among_all(every, with_last=not self._live):
            if (key := (manifest.step, manifest.checksums.get(TENSORS))) in self._dealt_with:
                continue
            self._dealt_with.add(key)
            if not self._is_new(manifest):
                continue
            try:
                self.checkpoint = CheckpointReader(self._run.checkpoint(manifest.step), averaged)
            except CheckpointRemoved:
                print(f"step {manifest.step}: skipped, since the run has removed it meanwhile")
                return self._open_among_all(every)  # so there is a newer one
            except DamagedRecord as error:
                print(f"warning: step {manifest.step} is skipped, since {error}")
            else:
                return True
        return False

    def _goes_on(self) -> bool:
        if lease.owner(self._run):
            self._ask_at = 0.0
            return True
        if time.monotonic() < self._ask_at:
            return True
        # Only the launcher knows whether a job without ranks is queued, restarting or over.
        command = [sys.executable, "-m", "ringleader.launcher", "status", "--json"]
        command.append(str(self._run.path))
        answer = subprocess.run(command, capture_output=True, text=True, errors="replace")
        if answer.returncode:
            raise UsageError(f"cannot tell whether the run goes on: {answer.stderr.strip()}")
        status = json.loads(answer.stdout)
        self._ask_at = time.monotonic() + (_ASK_SECONDS if status["job_id"] else 1.0)
        return status["state"] in ("pending", "running")


def evaluate(
    loaded: Loaded,
    runtime: Runtime,
    folder: RunFolder,
    run: RunFolder,
    split: str,
    selection: Selection,
    watch: bool,
) -> None:
    """Raises Interrupted."""
    config, world = loaded.config, runtime.world
    built = RestoredTask(loaded, runtime, split, "evaluate")
    limit = scored_limit(config, split)
    scorer = Scorer(built.task, built.feed, config, world.size, built.seeds, limit)
    if trained_with_xla(run, config, runtime):
        scorer.use_xla(warn)
    tolerance = Tolerance(config.tolerate, world, {}, warn if world.rank == 0 else lambda _: None)
    queue, pass_over = None, partial(tolerance.pass_over, 0)
    if world.rank == 0:
        results = EvaluationResults(folder, run)
        results.expect(describe_data(config, split) | {"examples": built.feed.count})
        queue = CheckpointQueue(run, config, results, selection, watch)
        part = f"the first {scorer.count:,} of " if scorer.count < built.feed.count else ""
        average = ", with the EMA weights" if config.train.moving_average else ""
        opening = f"scoring {part}{built.feed.count:,} {split} examples{average}"
        for text in scoring_warnings(scorer):
            warn(text)
        print(*changed_source(run, config), opening, sep="\n")

    while True:
        world.heartbeat.beat("looking for a checkpoint", patient=True)
        if built.stop.hold():
            raise Interrupted
        match world.broadcast(queue.advance() if queue else None):
            case QueueState.END:
                break
            case QueueState.WAIT:
                time.sleep(_LOOK_SECONDS)
            case QueueState.SCORE:
                _score(built, scorer, runtime, queue, selection.per_example, pass_over)
    if queue:
        queue.results.write()


def _score(
    built: RestoredTask,
    scorer: Scorer,
    runtime: Runtime,
    queue: CheckpointQueue | None,
    per_example: bool,
    pass_over: PassOver,
) -> None:
    built.load(queue.checkpoint if queue else None)
    score = partial(scorer.score, runtime.world, built.stop.hold, pass_over=pass_over)
    if queue is None:
        score((lambda *_: None) if per_example else None)
        return
    assert queue.checkpoint is not None
    manifest, draft = queue.checkpoint.manifest, queue.results.folder.path / ".examples.partial"
    with ExitStack() as cleanup:
        cleanup.callback(draft.unlink, missing_ok=True)
        if per_example:
            with closing(PerExampleCsv(draft, built.feed.describe)) as listing:
                scores = score(listing.add)
        else:
            scores = score()
        entry = CheckpointScores(
            step=manifest.step,
            checksum=manifest.checksums[TENSORS],
            examples=scorer.scored,
            scores=scores,
            per_example=per_example,
        )
        queue.results.add(entry, draft if per_example else None)
    print(scores_line(entry))
