"""Drives the trainer's Attempt from inside Keras's `fit`. It is the last of the callbacks."""

import math
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from fractions import Fraction
from pathlib import Path
from typing import Any

import keras

from ringleader.cluster.run.folder import RunFolder
from ringleader.cluster.run.ownership import refuse_if_foreign
from ringleader.cluster.run.tables import POSITION_COLUMNS, Row
from ringleader.configs.command import name_of
from ringleader.configs.errors import UsageError, suggestion
from ringleader.configs.identity import folder_name
from ringleader.configs.schema import Config
from ringleader.trainer.attempt import Attempt
from ringleader.trainer.compat.keras_fit import set_initial_epoch
from ringleader.trainer.dropin.fit.callback import VALIDATION, RunCallback, configure
from ringleader.trainer.dropin.fit.logs import Logs
from ringleader.trainer.dropin.fit.memory import Memory
from ringleader.trainer.dropin.fit.passes import Passes
from ringleader.trainer.dropin.fit.steps import Execution
from ringleader.trainer.dropin.fit.supervision import Supervision
from ringleader.trainer.dropin.replication import optimizers_in, refuse_unlike
from ringleader.trainer.dropin.session import Session
from ringleader.trainer.process.failures import RunFailure
from ringleader.trainer.record.recorder import Recorder, make_recorder
from ringleader.trainer.step.report import Report

# Reading a stream up to where it was takes longer with every attempt, and must not use one up.
REPLAY_SECONDS = 60.0


class Run(keras.callbacks.Callback):
    def __init__(
        self,
        session: Session,
        asked: RunCallback,
        others: Sequence[keras.callbacks.Callback],
        passes: Callable[[], Passes],
        first_epoch: int,
    ) -> None:
        super().__init__()
        self._session, self._world = session, session.world
        self._asked = asked
        self._others = others
        self._find_passes = passes
        self._epoch = first_epoch  # how many are complete
        self._steps = self._examples = 0  # in the present one
        self._expected_steps: int | None = None
        self._counted: Execution | None = None
        self._aside = ExitStack()
        self._supervision: Supervision | None = None
        self._claimed: Recorder | None = None

    def on_train_begin(self, logs: Logs | None = None) -> None:
        session, world, model = self._session, self._world, self.model
        self._passes = self._find_passes()
        self._passes.between = self._between_steps
        config, folder = self._locate()
        self._supervision = Supervision(world, folder)
        if (first := self._passes.peek()) is None:
            raise UsageError("fit was given no training data")
        self._passes.step().prepare(first.batch)
        self._config = config = configure(config, self._asked, self.params["epochs"])
        self._memory = Memory(session, model, self._others)
        refuse_unlike(session, self._memory.state)
        optimizers = optimizers_in({"model": model}).values()
        self._scales_loss = any(hasattr(each, "dynamic_scale") for each in optimizers)

        recorder = make_recorder(world, folder, config)
        world.broadcast(recorder.claim())
        self._claimed = recorder
        self._attempt = attempt = Attempt(
            config, session.runtime, recorder, self._memory.state, {}, epochs=self._epochs
        )
        saved = attempt.resumed.values["fit"] if attempt.resumed else {}
        first_epoch, self._epoch = self._epoch, saved.get("epoch", self._epoch)
        self._steps, self._examples = saved.get("steps", 0), saved.get("examples", 0)
        self._expected_steps = world.broadcast(self._passes.expected_steps)
        attempt.begin(self._passes.step().xla)
        self._passes.vote = self._vote
        if saved:
            self._resume(saved, first_epoch)

    def on_epoch_begin(self, epoch: int, logs: Logs | None = None) -> None:
        self._memory.reenter_epoch()

    def on_test_begin(self, logs: Logs | None = None) -> None:
        self._count_steps()
        self._aside.enter_context(self._attempt.aside("scoring"))

    def while_validating(self) -> None:
        if self._is_stopping():
            self._aside.close()
            self._save("validating")
            self._exit()

    def on_test_end(self, logs: Logs | None = None) -> None:
        self._aside.close()

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        attempt, scores = self._attempt, _scalars(logs or {})
        self._count_steps()
        self._epoch, self._expected_steps = epoch + 1, self._steps
        self._steps = self._examples = 0
        attempt.review()
        self._log({name: x for name, x in scores.items() if not name.startswith(VALIDATION)})
        self._track(
            {n[len(VALIDATION) :]: x for n, x in scores.items() if n.startswith(VALIDATION)}
        )
        last = self.model.stop_training or self._epoch >= self.params["epochs"]
        stopping = not last and self._is_stopping()
        if last or stopping or attempt.due & {"save", "keep"}:
            self._save("between epochs")
        if stopping:
            self._exit()

    def on_train_end(self, logs: Logs | None = None) -> None:
        self._attempt.end(complete=True, early=f"a callback ended fit after epoch {self._epoch}")
        self._session.finished_fits[self._root] += 1
        self._release()

    def abandon(self, error: BaseException) -> None:
        """After a failure. No other rank can be counted on."""
        self._aside.pop_all()
        if self._claimed:
            self._claimed.salvage()
            self._claimed.release()
        if self._supervision:
            self._supervision.record(error)
        self._release()

    def _locate(self) -> tuple[Config, RunFolder]:
        session, config, given = self._session, self._session.loaded.config, self._asked._run_dir  # noqa: SLF001
        if session.folder is None:
            name, command = self._world.broadcast((name_of(sys.orig_argv), sys.orig_argv))
            config = config.model_copy(update={"name": name, "command": command})
        elif given and RunFolder.at(given) != session.folder:
            session.warn(f"the run folder is the launcher's, not {given}; --run-dir chooses it")
        path = Path(given or session.loaded.runs / folder_name(config))
        self._root = folder = self._world.broadcast(session.folder or RunFolder.at(path))
        if earlier := session.finished_fits[folder]:
            folder = RunFolder(folder.path / f"fit-{earlier + 1}")
        refuse_if_foreign(folder)
        folder.create()
        return config, folder

    def _resume(self, saved: dict[str, Any], first_epoch: int) -> None:
        epochs = self.params["epochs"]
        self._memory.restore(saved, in_epoch=saved["phase"] != "between epochs")
        self._passes.logs = {name: float(x) for name, x in saved["logs"].items()}
        over = self._epoch >= epochs or saved["given_up"] >= epochs
        set_initial_epoch(self.model, epochs if over else self._epoch)
        if not over:
            for _ in self._replay(self._epoch - first_epoch):
                if self._is_stopping():
                    self._exit()

    def _replay(self, epochs: int) -> Iterator[None]:
        """Bring the data to where it was."""
        passes, deadline = self._passes, time.monotonic() + REPLAY_SECONDS
        for done in range(epochs):
            if self._world.broadcast(done > 0 and time.monotonic() > deadline):
                self._session.warn(
                    f"reading past {epochs} epochs of input takes too long, so training goes on "
                    f"with the batches of epoch {done + 1}"
                )
                break
            yield from passes.skip_whole()
        yield from passes.skip(self._examples)

    def _epochs(self) -> Fraction:
        """It reaches a whole number only once the epoch's callbacks have run."""
        if not self._expected_steps:
            return Fraction(self._epoch)
        return self._epoch + Fraction(
            min(self._steps, self._expected_steps - 1), self._expected_steps
        )

    def _between_steps(self) -> None:
        attempt = self._attempt
        self._count_steps()
        if "log" in attempt.due and self._counted:
            self._log(_scalars(self._counted.logs))
        if attempt.stopping or attempt.due & {"save", "keep"}:
            self._save("training")
        if attempt.stopping:
            self._exit()

    def _count_steps(self) -> None:
        attempt, world, last = self._attempt, self._world, self._passes.last
        if last is None or last is self._counted:
            return
        self._counted = last
        self._steps, self._examples = self._steps + last.steps, self._examples + last.examples
        report = Report(attempt.step + last.steps, self._passes.votes, {}, {})
        attempt.advance(lambda: report, last.input_seconds, last.steps, last.examples)
        attempt.settle()
        # A loss scale may yet absorb an overflow. If not, the next save notices.
        if not self._scales_loss and not _is_finite(last.logs):
            faults = world.all_gather(bool(last.own_examples) and not _is_finite(last.own_logs))
            cause = f"the loss is not finite on {sum(faults)} of {len(faults)} ranks"
            raise RunFailure("non_finite", cause, faults.index(True), attempt.step)

    def _vote(self) -> list[float]:
        self._look()
        return [float(vote) for vote in self._attempt.votes()]

    def _is_stopping(self) -> bool:
        self._look()
        return self._attempt.agree_to_stop()

    def _look(self) -> None:
        assert self._supervision is not None
        self._supervision.look()

    def _log(self, scores: Row) -> None:
        with suppress(AttributeError):  # no optimizer, or several in one
            if self.model.optimizer.built:
                scores["lr"] = float(self.model.optimizer.learning_rate.numpy())
        if "learning_rate" in scores:  # a callback's note of what it was, before changing it
            scores["lr"] = scores.pop("learning_rate")
        self._attempt.log(scores)

    def _track(self, scores: Row) -> None:
        monitor = self._asked._monitor  # noqa: SLF001
        if self._config.validation.metric in scores:
            self._attempt.track("validation", scores)
        elif scores and monitor:
            hint = suggestion(monitor, [VALIDATION + name for name in scores])
            raise UsageError(f"RunCallback: there is no {monitor} to monitor; {hint}")
        elif scores:
            self._attempt.record("validation", scores)

    def _save(self, phase: str) -> None:
        place = {
            "phase": phase,
            "epoch": self._epoch,
            "steps": self._steps,
            "examples": self._examples,
            "logs": _scalars(self._passes.logs),
            # The length that a callback has cut short. Only a greater one goes on.
            "given_up": self.params["epochs"] if self.model.stop_training else 0,
        }
        self._attempt.due.add("save")
        self._attempt.save({"fit": place | self._memory.gather(phase == "training")})

    def _exit(self) -> None:
        how = self._attempt.end(complete=False)
        self._world.highest(0)  # a rank that exits early gets rank 0 killed in mid-save
        self._release(exiting=True)
        sys.exit(int(how))

    def _release(self, exiting: bool = False) -> None:
        if self._supervision:
            self._supervision.end(exiting)
            set_initial_epoch(self.model, None)
        self._supervision = self._claimed = None


def _scalars(logs: Logs) -> Row:
    return {
        name: float(value)
        for name, value in logs.items()
        if isinstance(value, float | int) and name not in POSITION_COLUMNS
    }


def _is_finite(logs: Logs) -> bool:
    loss = logs.get("loss")
    return not isinstance(loss, float) or math.isfinite(loss)
