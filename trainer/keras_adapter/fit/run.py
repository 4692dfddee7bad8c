"""Tells a run's Controller what happens inside Keras's `fit`. Every rank makes the same calls."""

import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any

import keras

from ringleader.cluster.run.tables import POSITION_COLUMNS, Row
from ringleader.configs.errors import ApiError, suggestion
from ringleader.trainer.attempt import begin_attempt
from ringleader.trainer.claim import Claim, claim_run
from ringleader.trainer.compat.keras_fit import set_initial_epoch
from ringleader.trainer.control.periodic import PeriodicAction
from ringleader.trainer.control.stopping import Interrupted
from ringleader.trainer.distributed.checks import non_finite_failure
from ringleader.trainer.distributed.replicas import broadcast
from ringleader.trainer.keras_adapter.fit.callback import VALIDATION, RunSettings, score_name
from ringleader.trainer.keras_adapter.fit.epochs import JointIterator
from ringleader.trainer.keras_adapter.fit.fit_state import EpochPosition, FitState, Phase
from ringleader.trainer.keras_adapter.fit.guard import FitGuard, StopExit
from ringleader.trainer.keras_adapter.fit.last_step import LastStep, recall_logs
from ringleader.trainer.keras_adapter.fit.location import locate
from ringleader.trainer.keras_adapter.fit.logs import Logs, is_finite
from ringleader.trainer.keras_adapter.fit.rescue.commit import Kept
from ringleader.trainer.keras_adapter.fit.rescue.packing import Arrays
from ringleader.trainer.keras_adapter.fit.steps import Execution
from ringleader.trainer.keras_adapter.fit.unrestored import Unrestored
from ringleader.trainer.keras_adapter.lockstep import GlobalBatch
from ringleader.trainer.keras_adapter.replication import compare_shapes, optimizers_in
from ringleader.trainer.keras_adapter.session import Session
from ringleader.trainer.rescue.rescuer import Rescuer
from ringleader.trainer.tracking.facts import attempt_facts
from ringleader.trainer.tracking.tensorboard.board import TensorBoard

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
        self._last_step: LastStep | None = None
        world, runtime = session.world, session.runtime
        config, self._root, folder = locate(session, settings.run_dir)
        self._guard = cleanup.enter_context(FitGuard(world, {self._root, folder}))
        cleanup.callback(set_initial_epoch, model, None)

        if (first := iterator.peek()) is None:
            raise ApiError("fit was given no training data")
        commit = iterator.step().commit_steps() if config.checkpoint.rescue else None
        iterator.step().prepare(first.local)
        config = settings.apply(config, model, epochs.stop)
        self._state = FitState(world, model, callbacks)
        self._unrestored = Unrestored(world, model, callbacks, first)
        state, optimizers = self._state.state, optimizers_in({"model": model}).values()
        compare_shapes(session, state)
        self._scales_loss = any(hasattr(each, "dynamic_scale") for each in optimizers)

        claim = claim_run(world, folder, config)
        cleanup.push(lambda _, error, __: _abandon(claim, error))
        claim.xla_cache.open()
        start = claim.restore(state, {})
        saved: dict[str, Any] = {"epoch": epochs.start}
        saved = start.manifest.values["fit"] if start.resumed else saved
        self._position = EpochPosition(saved, world.broadcast(iterator.expected_steps))
        self._logging = PeriodicAction("log", config.log.every)
        self._rescued = saved if saved.get("phase") == "after a step" else None
        values, step = start.manifest.values, start.manifest.step
        if self._rescued and values["done"].get(self._logging.name) == step:
            values["due"] = [self._logging.name]  # its row is written again
        self.controller = begin_attempt(
            claim,
            start,
            state,
            partial(broadcast, runtime.collectives),
            [self._logging],
            lambda _: self._position.epochs(),
            attempt_facts(config, runtime, iterator.step().xla),
            [TensorBoard(folder, claim.earlier.tables, claim.writers)],
        )
        iterator.attach(self.controller, self._between_steps, self)
        if start.resumed:
            self._resume(saved)
        if commit:
            self._last_step = LastStep(self.controller, commit, self._state, self._unrestored)
            cleanup.callback(commit.snapshot.drop)
            self._last_step.begin(self._gather("between epochs")[0])
            rescuer = Rescuer(self.controller, self._last_step.completed, self._root)
            cleanup.enter_context(self._guard.rescuing(rescuer, self._root))

    def begin_epoch(self) -> None:
        if not self._rescued:
            self._state.reenter_epoch()

    def before_execution(self, execution: Execution) -> None:
        """The first after a rescue stands for the one that was cut off before its callbacks."""
        if self._rescued:
            saved, self._rescued = self._rescued, None
            self._state.reenter_epoch()
            recall_logs(saved["execution"], execution, self._session.world.rank)

    def before_step(self, batch: GlobalBatch) -> None:
        if self._last_step:
            self._last_step.before_step(batch)

    def after_step(self, execution: Execution, batch: GlobalBatch, kept: Kept | None) -> None:
        with self.controller.lock:
            self._position.steps += 1
            self._position.examples += batch.total
            if self._last_step:
                sound = self._scales_loss or is_finite(execution.means or execution.own_logs)
                position, commit = self._position.state(), self._iterator.step().commit
                self._last_step.after_step(execution, batch, position, kept, commit, sound)
            self.controller.advance(1, batch.total, batch.input_seconds)

    @contextmanager
    def validating(self) -> Iterator[None]:
        self._check_loss()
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
        self._check_loss()
        self._check_monitor(scores)
        gathered = self._gather("between epochs")
        with self.controller.lock:  # a rescue finds the epoch either unfinished or all recorded
            self._position.end_epoch(epoch)
            self._mark(*gathered)
            self._log({name: x for name, x in scores.items() if not name.startswith(VALIDATION)})
            self._record_scores(scores)
        self.controller.find_stragglers()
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
        if lost := self._state.restore(saved):
            self._session.warn(lost)
        for text in self._state.overridden_rates():
            self.controller.claim.say(text)
        self._iterator.logs = {name: float(x) for name, x in saved["logs"].items()}
        over = max(epoch, saved["given_up"]) >= last
        set_initial_epoch(self._model, last if over else epoch)
        if over:
            return
        if self._rescued:
            self._iterator.unfinished = saved["execution"]["steps"]
            for tracker in self.controller.trackers:  # all that follows the step is done again
                tracker.rewind(self.controller.progress.step - 1)
        passed = None
        for batch in self._replay(epoch - self._epochs.start):
            passed = batch
            if self._must_stop():
                self._exit()
        if "unrestored" in saved:
            upcoming = self._iterator.peek() if saved["phase"] == "training" else None
            step = self._iterator.step().graph
            for text in self._unrestored.warnings(saved["unrestored"], passed, upcoming, step):
                self._session.warn(text)

    def _replay(self, epochs: int) -> Iterator[GlobalBatch | None]:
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
        self._check_loss()
        if self._iterator.last and self.controller.is_due(self._logging):
            self._log(_scalars(self._iterator.last.logs))
            self.controller.find_stragglers()
        self._save_and_stop("training")

    def _check_loss(self) -> None:
        last, controller = self._iterator.last, self.controller
        # A loss scale may yet absorb an overflow. If not, the next save notices.
        if last and not self._scales_loss and not is_finite(last.logs):
            own_fault = bool(last.own_examples) and not is_finite(last.own_logs)
            faults = controller.world.all_gather(own_fault)
            raise non_finite_failure("the loss", faults, controller.progress.step, skipped=False)

    def _log(self, scores: Row) -> None:
        with suppress(AttributeError):  # no optimizer, or several in one
            if self._model.optimizer.built:
                scores["lr"] = float(self._model.optimizer.learning_rate.numpy())
        if "learning_rate" in scores:  # a callback's note of what it was, before changing it
            scores["lr"] = scores.pop("learning_rate")
        with self.controller.lock:
            self.controller.log(scores)
            self.controller.did(self._logging)

    def _check_monitor(self, logs: Row) -> None:
        monitor, validated = self._monitor, any(name.startswith(VALIDATION) for name in logs)
        if monitor and monitor not in logs and (validated or not monitor.startswith(VALIDATION)):
            hint = suggestion(monitor, logs)
            raise ApiError(f"RunCallback: there is no {monitor} to monitor; {hint}")

    def _record_scores(self, logs: Row) -> None:
        controller, monitor = self.controller, self._monitor
        validation = {score_name(n): x for n, x in logs.items() if n.startswith(VALIDATION)}
        scores, best = dict(validation), False
        if monitor and monitor in logs:
            scores[score_name(monitor)] = logs[monitor]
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
        gathered = self._gather(phase)
        with self.controller.lock:
            values = self._mark(*gathered)
            self._state.state.assign(self._state.best_weights().items())
        values["unrestored"] = values["unrestored"] | self._unrestored.changed_callbacks()
        self.controller.save({"fit": values})

    def _gather(self, phase: Phase) -> tuple[dict[str, Any], Arrays]:
        """A collective: a manifest's values, less the position, and what only rank 0 would have."""
        values, of_rank_0 = self._state.gather(phase)
        upcoming = self._iterator.upcoming if phase == "training" else None
        values["unrestored"] = self._unrestored.gather(upcoming)
        values["logs"] = _scalars(self._iterator.logs)
        # The length that a callback has cut short. Only a greater one goes on.
        values["given_up"] = self._epochs.stop if self._model.stop_training else 0
        return values, of_rank_0 | (self._last_step.statistics() if self._last_step else {})

    def _mark(self, gathered: dict[str, Any], of_rank_0: Arrays) -> dict[str, Any]:
        """A rescue now saves this moment. Returns the manifest's values for it."""
        values = self._position.state() | gathered
        if self._last_step:
            self._last_step.mark(values, of_rank_0)
        return dict(values)

    def _exit(self) -> None:
        how = self.controller.end(complete=False)
        self._session.world.barrier()  # a rank that exits early gets rank 0 killed in mid-save
        raise StopExit(int(how))


def _abandon(claim: Claim, error: BaseException | None) -> None:
    """After a failure, no other rank can be counted on."""
    if error is not None and not isinstance(error, StopExit):
        claim.release()


def _scalars(logs: Logs) -> Row:
    return {
        name: float(value)
        for name, value in logs.items()
        if isinstance(value, float | int) and name not in POSITION_COLUMNS
    }
