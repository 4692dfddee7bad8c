"""The last callback of a `fit`. It follows the script's, some of which only rank 0 may have."""

from collections.abc import Callable

import keras

from ringleader.trainer.compat.keras_fit import initial_epoch, set_initial_epoch
from ringleader.trainer.keras_adapter.fit.logs import Logs
from ringleader.trainer.keras_adapter.fit.run import FitRun
from ringleader.trainer.keras_adapter.replication import broadcast_state, weights_of
from ringleader.trainer.keras_adapter.session import Session


class SyncCallback(keras.callbacks.Callback):
    def __init__(self, session: Session, begin_run: Callable[[int], FitRun | None]) -> None:
        """`begin_run` is given the number of epochs."""
        super().__init__()
        self.run: FitRun | None = None
        self._session = session
        self._begin_run = begin_run

    def on_train_begin(self, logs: Logs | None = None) -> None:
        epoch, *_ = self._session.rendezvous.all_gather("starting fit", initial_epoch(self.model))
        set_initial_epoch(self.model, epoch)
        if epoch:  # BackupAndRestore has loaded rank 0's, and no step may be left
            broadcast_state(self._session, weights_of(self.model))
        self.run = self._begin_run(self.params["epochs"])

    def on_epoch_begin(self, epoch: int, logs: Logs | None = None) -> None:
        if self.run:
            self.run.begin_epoch()

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        own = bool(self.model.stop_training)
        self.model.stop_training = any(self._session.rendezvous.all_gather("ending an epoch", own))
        if self.run:
            self.run.end_epoch(epoch, logs or {})

    def on_train_end(self, logs: Logs | None = None) -> None:
        """Every rank can then read what rank 0's callbacks wrote, and has what they restored."""
        broadcast_state(self._session, weights_of(self.model))
        if self.run:
            self.run.end()
