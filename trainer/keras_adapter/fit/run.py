"""Tells a run's Controller what happens inside Keras's `fit`. Every rank makes the same calls."""

import math
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import keras

from ringleader.cluster.run.folder import RunFolder
from ringleader.cluster.run.ownership import refuse_if_foreign
from ringleader.cluster.run.tables import POSITION_COLUMNS, Row
from ringleader.configs.command import name_of
from ringleader.configs.errors import ApiError, suggestion
from ringleader.configs.identity import folder_name
from ringleader.configs.schema import Config
from ringleader.trainer.claim import Claim, claim_run
from ringleader.trainer.compat.keras_fit import set_initial_epoch
from ringleader.trainer.control.periodic import PeriodicAction
from ringleader.trainer.control.stopping import Interrupted
from ringleader.trainer.controller import begin_attempt
from ringleader.trainer.distributed.checks import non_finite_failure
from ringleader.trainer.distributed.replicas import broadcast
from ringleader.trainer.keras_adapter.fit.callback import VALIDATION, RunSettings, score_name
from ringleader.trainer.keras_adapter.fit.epochs import JointIterator
from ringleader.trainer.keras_adapter.fit.fit_state import EpochPosition, FitState, Phase
from ringleader.trainer.keras_adapter.fit.guard import FitGuard, StopExit
from ringleader.trainer.keras_adapter.fit.logs import Logs
from ringleader.trainer.keras_adapter.fit.steps import Execution
from ringleader.trainer.keras_adapter.fit.unrestored import Unrestored
from ringleader.trainer.keras_adapter.replication import compare_shapes, optimizers_in
from ringleader.trainer.keras_adapter.session import Session
from ringleader.trainer.tracking.facts import attempt_facts
from ringleader.trainer.tracking.tensorboard import TensorBoard

# Reading a stream up to where it was takes longer with every attempt, and must not use one up.
REPLAY_SECONDS = 60.0


class FitRun:
    def __init__(
        self,
        session: Session,
        settings: RunSettings,
        model: keras.Model,
        iterator: JointIterator,
        callbacks: Sequence[keras.callbacks.Callback],
        epochs: range,
        cleanup: ExitStack,
    ) -> None:
        """Begin an attempt, where the last one stopped. `cleanup` is closed when `fit` ends."""
        self._session, self._model, self._iterator = session, model, iterator
        self._monitor, self._epochs = settings.monitor, epochs
        self._counted: Execution | None = None
        world, runtime = session.world, session.runtime
        config, self._root, folder = _locate(session, settings.run_dir)
        self._guard = cleanup.enter_context(FitGuard(world, {self._root, folder}))
        cleanup.callback(set_initial_epoch, model, None)

        if (first := iterator.peek()) is None:
            raise ApiError("fit was given no training data")
        iterator.step().prepare(first.local)
        config = settings.apply(config, model, epochs.stop)
        self._state = FitState(world, model, callbacks)
        self._unrestored = Unrestored(world, model, callbacks, first)
        state, optimizers = self._state.state, optimizers_in({"model": model}).values()
        compare_shapes(session, state)
        self._scales_loss = any(hasattr(each, "dynamic_scale") for each in optimizers)

        claim = claim_run(world, folder, config)
        cleanup.push(lambda _, error, __: _abandon(claim, error))
        start = claim.restore(state, {})
        saved = start.manifest.values["fit"] if start.resumed else {"epoch": epochs.start}
        self._position = EpochPosition(saved, world.broadcast(iterator.expected_steps))
        self._logging = PeriodicAction("log", config.log.every)
        self.controller = begin_attempt(
            claim,
            start,
            state,
            partial(broadcast, runtime.collectives),
            [self._logging],
            lambda _: self._position.epochs(),
            attempt_facts(config, runtime, iterator.step().xla),
            [TensorBoard(folder, claim.earlier.tables)],
        )
        iterator.attach(self.controller, self._between_steps)
        if start.resumed:
            self._resume(saved)

    def begin_epoch(self) -> None:
        self._state.reenter_epoch()

    @contextmanager
    def validating(self) -> Iterator[None]:
        self._advance()
        try:
            with self.controller.paused("scoring"):
                yield
        except Interrupted:
            self._save_and_stop("validating")

    def between_validation_steps(self) -> None:
        if self._must_stop():
            raise Interrupted

    def end_epoch(self, epoch: int, logs: Logs) -> None:
        scores = _scalars(logs)
        self._advance()
        self._position.end_epoch(epoch)
        self._log({name: x for name, x in scores.items() if not name.startswith(VALIDATION)})
        self._record_scores(scores)
        if self._model.stop_training or epoch + 1 >= self._epochs.stop:
            self._save("between epochs")
        else:
            self._guard.poll()
            self.controller.stop.check_deadline()
            self.controller.stop.hold()
            self._save_and_stop("between epochs")

    def end(self) -> None:
        early = f"a callback ended fit after epoch {self._position.epoch}"
        self.controller.end(complete=True, early=early)
        self._session.finished_fits[self._root] += 1

    def _resume(self, saved: dict[str, Any]) -> None:
        epoch, last = self._position.epoch, self._epochs.stop
        self._state.restore(saved)
        if lost := self._state.recurrent.restore(saved.get("recurrent")):
            self._session.warn(lost)
        for text in self._state.overridden_rates():
            self.controller.claim.say(text)
        self._iterator.logs = {name: float(x) for name, x in saved["logs"].items()}
        over = max(epoch, saved["given_up"]) >= last
        set_initial_epoch(self._model, last if over else epoch)
        if not over and any(self._must_stop() for _ in self._replay(epoch - self._epochs.start)):
            self._exit()
        if not over and "unrestored" in saved:
            upcoming = self._iterator.peek() if saved["phase"] == "training" else None
            step = self._iterator.step().graph
            for text in self._unrestored.warnings(saved["unrestored"], upcoming, step):
                self._session.warn(text)

    def _replay(self, epochs: int) -> Iterator[None]:
        """Bring the data to where it was."""
        deadline = time.monotonic() + REPLAY_SECONDS
        for done in range(epochs):
            if self._session.world.broadcast(done > 0 and time.monotonic() > deadline):
                self._session.warn(
                    f"reading past {epochs} epochs of input takes too long, so training goes on "
                    f"with the batches of epoch {done + 1}"
                )
                break
            yield from self._iterator.skip_whole()
        yield from self._iterator.skip(self._position.examples)

    def _between_steps(self) -> None:
        if self._iterator.last is None and self.controller.progress.step:
            # Callbacks have begun the epoch, so these may not be the weights that were scored.
            if self.controller.checkpoints.has_this_step and self._must_stop():
                self._exit()
            return
        self._advance()
        if self._counted and self.controller.is_due(self._logging):
            self._log(_scalars(self._counted.logs))
        self._save_and_stop("training")

    def _advance(self) -> None:
        last, controller = self._iterator.last, self.controller
        if last is None or last is self._counted:
            return
        self._counted = last
        self._position.steps += last.steps
        self._position.examples += last.examples
        controller.advance(last.steps, last.examples, last.input_seconds)
        # A loss scale may yet absorb an overflow. If not, the next save notices.
        if not self._scales_loss and not _is_finite(last.logs):
            own_fault = bool(last.own_examples) and not _is_finite(last.own_logs)
            faults = controller.world.all_gather(own_fault)
            raise non_finite_failure("the loss", faults, controller.progress.step, skipped=False)

    def _log(self, scores: Row) -> None:
        with suppress(AttributeError):  # no optimizer, or several in one
            if self._model.optimizer.built:
                scores["lr"] = float(self._model.optimizer.learning_rate.numpy())
        if "learning_rate" in scores:  # a callback's note of what it was, before changing it
            scores["lr"] = scores.pop("learning_rate")
        self.controller.log(scores)
        self.controller.find_stragglers()
        self.controller.did(self._logging)

    def _record_scores(self, logs: Row) -> None:
        controller, monitor = self.controller, self._monitor
        validation = {score_name(n): x for n, x in logs.items() if n.startswith(VALIDATION)}
        scores, best = dict(validation), False
        if monitor and monitor in logs:
            scores[score_name(monitor)] = logs[monitor]
        elif monitor and (validation or not monitor.startswith(VALIDATION)):
            hint = suggestion(monitor, logs)
            raise ApiError(f"RunCallback: there is no {monitor} to monitor; {hint}")
        if controller.claim.config.validation.metric in scores:
            best = controller.rank_step(scores)
        if validation:
            controller.record("validation", validation, best)

    def _must_stop(self) -> bool:
        """By the vote that came with the last batch. A request noticed here joins the next."""
        self._guard.poll()
        return self.controller.stop.agreed

    def _save_and_stop(self, phase: Phase) -> None:
        """Each only if it is due."""
        stopping = self._must_stop()
        if stopping or self.controller.checkpoints.due:
            self._save(phase)
        if stopping:
            self._exit()

    def _save(self, phase: Phase) -> None:
        values = self._position.state() | self._state.gather(phase)
        upcoming = self._iterator.upcoming if phase == "training" else None
        values["unrestored"] = self._unrestored.gather(upcoming)
        values["logs"] = _scalars(self._iterator.logs)
        # The length that a callback has cut short. Only a greater one goes on.
        values["given_up"] = self._epochs.stop if self._model.stop_training else 0
        self.controller.save({"fit": values})

    def _exit(self) -> None:
        how = self.controller.end(complete=False)
        self._session.world.barrier()  # a rank that exits early gets rank 0 killed in mid-save
        raise StopExit(int(how))


def _locate(session: Session, run_dir: str | None) -> tuple[Config, RunFolder, RunFolder]:
    """The script's config and run folder, and this `fit`'s folder, which for the first is that."""
    config, world = session.loaded.config, session.world
    if session.folder is None:
        name, command = world.broadcast((name_of(sys.orig_argv), sys.orig_argv))
        config = config.model_copy(update={"name": name, "command": command})
    elif run_dir and RunFolder.at(run_dir) != session.folder:
        session.warn(f"the run folder is the launcher's, not {run_dir}; --run-dir chooses it")
    path = Path(run_dir or session.loaded.runs / folder_name(config))
    root = world.broadcast(session.folder or RunFolder.at(path))
    folder = root.fit(session.finished_fits[root] + 1)
    refuse_if_foreign(folder)
    folder.create()
    return config, root, folder


def _abandon(claim: Claim, error: BaseException | None) -> None:
    """After a failure, no other rank can be counted on."""
    if error is not None and not isinstance(error, StopExit):
        claim.salvage()
        claim.release()


def _scalars(logs: Logs) -> Row:
    return {
        name: float(value)
        for name, value in logs.items()
        if isinstance(value, float | int) and name not in POSITION_COLUMNS
    }


def _is_finite(logs: Logs) -> bool:
    loss = logs.get("loss")
    return not isinstance(loss, float) or math.isfinite(loss)
