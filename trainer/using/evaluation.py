"""Scoring a run's checkpoints apart from its training, which may still be going on."""

import json
import subprocess
import sys
import time
from contextlib import ExitStack, closing
from enum import Enum

from ringleader.cluster.run import lease
from ringleader.cluster.run.folder import RunFolder
from ringleader.cluster.run.ledger import (
    Entry,
    Ledger,
    Selection,
    describe_data,
    in_words,
    scored_limit,
)
from ringleader.cluster.run.records import TENSORS, DamagedRecord
from ringleader.configs.errors import UsageError
from ringleader.configs.loader import Loaded
from ringleader.configs.schema import Config
from ringleader.trainer.process.failures import RunFailure
from ringleader.trainer.process.runtime import Runtime
from ringleader.trainer.scores.scoring import Interrupted, Scorer
from ringleader.trainer.state.weights.own import Checkpoint, Removed
from ringleader.trainer.using.listing import Listing
from ringleader.trainer.using.restoring import (
    Restored,
    changed_source,
    open_chosen,
    trained_with_xla,
    warn,
)

_LOOK_SECONDS = 0.5
_ASK_SECONDS = 15.0


class Next(Enum):
    SCORE, WAIT, END = range(3)


class Agenda:
    """Rank 0's: which checkpoint comes next."""

    def __init__(
        self, run: RunFolder, config: Config, ledger: Ledger, selection: Selection, watch: bool
    ) -> None:
        self.ledger = ledger
        self.checkpoint: Checkpoint | None = None
        self._run, self._config, self._selection = run, config, selection
        self._live = watch
        self._ask_at = 0.0
        self._dealt_with: set[tuple[int, str | None]] = set()

    def advance(self) -> Next:
        first = self.checkpoint is None
        if self.checkpoint:
            self.checkpoint.close()
        if self._selection.every is None:
            return Next.SCORE if first and self._open_one() else Next.END
        # Asked before the checkpoints are listed, so that a run's last one cannot slip between.
        self._live = self._live and self._goes_on()
        if self._open_among_all(self._selection.every):
            return Next.SCORE
        return Next.WAIT if self._live else Next.END

    def _open_one(self) -> bool:
        choice = self._selection.checkpoint
        if choice.isdecimal() and int(choice) not in self._run.checkpoint_steps():
            print(f"step {choice}: skipped, since the run has removed it meanwhile")
            return False
        self.checkpoint = open_chosen(self._run, self._config, choice)
        if entry := self.ledger.find(self.checkpoint.manifest, self._selection.per_example):
            print(f"{in_words(entry)}  (scored before)")
        return entry is None

    def _open_among_all(self, every: int) -> bool:
        self.checkpoint = None
        averaged = self._config.train.moving_average is not None
        for manifest in self.ledger.among_all(every, with_last=not self._live):
            if (key := (manifest.step, manifest.checksums.get(TENSORS))) in self._dealt_with:
                continue
            self._dealt_with.add(key)
            if entry := self.ledger.find(manifest, self._selection.per_example):
                print(f"{in_words(entry)}  (scored before)")
                continue
            try:
                self.checkpoint = Checkpoint(self._run.checkpoint(manifest.step), averaged)
            except Removed:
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
    model = Restored(loaded, runtime, split, "evaluate")
    limit = scored_limit(config, split)
    scorer = Scorer(model.task, model.feed, config, world.size, model.draws, limit)
    if trained_with_xla(run, config, runtime):
        scorer.use_xla(warn)
    agenda = None
    if world.rank == 0:
        ledger = Ledger(folder, run)
        ledger.expect(describe_data(config, split) | {"examples": model.feed.count})
        agenda = Agenda(run, config, ledger, selection, watch)
        part = f"the first {scorer.count:,} of " if scorer.count < model.feed.count else ""
        average = ", with the moving average" if config.train.moving_average else ""
        opening = f"scoring {part}{model.feed.count:,} {split} examples{average}"
        print(*changed_source(run, config), opening, sep="\n")

    scored = False
    while True:
        world.pulse.beat("looking for a checkpoint", patient=True)
        if model.stopping():
            raise Interrupted
        try:
            match world.broadcast(agenda.advance() if agenda else None):
                case Next.END:
                    break
                case Next.WAIT:
                    time.sleep(_LOOK_SECONDS)
                case Next.SCORE:
                    _score(model, scorer, runtime, agenda, selection.per_example)
                    scored = True
        except UsageError as error:
            if scored:  # work has been done, so this is no mere refusal
                raise RunFailure("error", str(error)) from error
            raise
    if agenda:
        agenda.ledger.write()


def _score(
    model: Restored, scorer: Scorer, runtime: Runtime, agenda: Agenda | None, per_example: bool
) -> None:
    model.load(agenda.checkpoint if agenda else None)
    if agenda is None:
        scorer.score(runtime.world, model.stopping, (lambda *_: None) if per_example else None)
        return
    assert agenda.checkpoint is not None
    manifest, partial = agenda.checkpoint.manifest, agenda.ledger.folder.path / ".examples.partial"
    with ExitStack() as cleanup:
        cleanup.callback(partial.unlink, missing_ok=True)
        if per_example:
            with closing(Listing(partial, model.feed.describe)) as listing:
                scores = scorer.score(runtime.world, model.stopping, listing.add)
        else:
            scores = scorer.score(runtime.world, model.stopping)
        entry = Entry(
            step=manifest.step,
            checksum=manifest.checksums[TENSORS],
            examples=scorer.count,
            scores=scores,
            per_example=per_example,
        )
        agenda.ledger.add(entry, partial if per_example else None)
    print(in_words(entry))
