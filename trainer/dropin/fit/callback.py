"""`RunCallback`: what a script says about its run. `distribute` has a Run carry it out."""

import os
from typing import Any, Literal

import keras

from ringleader.configs.errors import UsageError
from ringleader.configs.schema import Config
from ringleader.configs.units import Duration
from ringleader.trainer.compat.keras_fit import higher_is_better

# The attribute by which a model is known to be distributed.
MARK = "_ringleader"
VALIDATION = "val_"


class RunCallback(keras.callbacks.Callback):
    """Gives `fit` a run folder, checkpoints, a save on every stop, and resuming.

    `run_dir` is for a script that no launcher started; `ringleader run --run-dir` outranks it.
    `checkpoint_every` is a duration: 500 (steps), "2 epochs" or "10 min". `monitor` and `mode`
    choose the best checkpoints, as they do for Keras's ModelCheckpoint; the default is "val_loss".
    """

    def __init__(
        self,
        run_dir: str | os.PathLike[str] | None = None,
        *,
        checkpoint_every: int | str | None = None,
        monitor: str | None = None,
        mode: Literal["auto", "min", "max"] = "auto",
    ) -> None:
        super().__init__()
        try:
            every = None if checkpoint_every is None else Duration.parse(checkpoint_every)
        except ValueError as error:
            raise UsageError(f"RunCallback: checkpoint_every: {error}") from None
        if every is not None and not every.amount:
            raise UsageError("RunCallback: checkpoint_every must be more than zero")
        if monitor is not None and not str(monitor).startswith(VALIDATION):
            raise UsageError(
                f"RunCallback: monitor must be a validation metric, such as {VALIDATION}{monitor}"
            )
        if mode not in ("auto", "min", "max"):
            raise UsageError(f"RunCallback: mode must be auto, min or max, not {mode!r}")
        self._run_dir = None if run_dir is None else os.fspath(run_dir)
        self._every = every
        self._monitor = monitor
        self._mode = mode

    def on_train_begin(self, logs: Any = None) -> None:
        if MARK not in vars(self.model):
            raise UsageError("RunCallback needs trainer.distribute(model) before fit")


def configure(config: Config, asked: RunCallback, epochs: int) -> Config:
    """The script's config with the callback's settings. The model's metrics must be built."""
    rule: dict[str, Any] = {} if asked._mode == "auto" else {"mode": asked._mode}
    if asked._monitor:
        rule = {"metric": asked._monitor.removeprefix(VALIDATION), "mode": _direction(asked)}
    sections = {
        "train": {"length": Duration.parse(f"{max(epochs, 1)} epochs")},
        "checkpoint": {"every": asked._every} if asked._every else {},
        "validation": rule,
    }
    changed = {name: getattr(config, name).model_copy(update=new) for name, new in sections.items()}
    return config.model_copy(update=changed)


def _direction(asked: RunCallback) -> str:
    try:
        return "max" if higher_is_better(asked.model, asked._monitor or "", asked._mode) else "min"
    except ValueError:
        raise UsageError(
            f"RunCallback: is a higher {asked._monitor} better? Check that name, or pass "
            'mode="max" or mode="min"'
        ) from None
