"""`RunCallback`: what a script says about its run. `distribute` has a FitRun carry it out."""

import os
from dataclasses import dataclass
from typing import Any, Literal

import keras

from ringleader.configs.errors import ApiError
from ringleader.configs.fields import lower_case
from ringleader.configs.schema import Config
from ringleader.configs.units import Duration
from ringleader.trainer.compat.keras_fit import higher_is_better

# The attribute by which a model is known to be distributed.
MARK = "_ringleader"
VALIDATION = "val_"


def score_name(log: str) -> str:
    """What the run folder calls one of Keras's logs, where it chooses the best checkpoints."""
    return log.removeprefix(VALIDATION) if log.startswith(VALIDATION) else f"train_{log}"


@dataclass(frozen=True)
class RunSettings:
    run_dir: str | None
    every: Duration | Literal["auto"] | None
    monitor: str | None
    mode: str

    def apply(self, config: Config, model: keras.Model, epochs: int) -> Config:
        """The script's config with these settings. The model's metrics must be built."""
        rule: dict[str, Any] = {} if self.mode == "auto" else {"mode": self.mode}
        if self.monitor:
            try:
                mode = "max" if higher_is_better(model, self.monitor, self.mode) else "min"
            except ValueError:
                raise ApiError(
                    f"RunCallback: is a higher {self.monitor} better? Check that name, or pass "
                    'mode="max" or mode="min"'
                ) from None
            rule = {"metric": score_name(self.monitor), "mode": mode}
        sections = {
            "train": {"length": Duration.parse(f"{max(epochs, 1)} epochs")},
            "checkpoint": {"every": self.every} if self.every else {},
            "validation": rule,
        }
        changed = {key: getattr(config, key).model_copy(update=x) for key, x in sections.items()}
        return config.model_copy(update=changed)


class RunCallback(keras.callbacks.Callback):
    """Gives `fit` a run folder, checkpoints, a save on every stop, and resuming.

    `run_dir` is for a script that no launcher started; `ringleader run --run-dir` outranks it.
    `checkpoint_every` is "auto" or a duration: 500 (steps), "2 epochs" or "10 min". `monitor` and
    `mode` choose the best checkpoints, as for Keras's ModelCheckpoint; the default is "val_loss".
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
        every = None if checkpoint_every is None else _interval(checkpoint_every)
        if monitor is not None and not isinstance(monitor, str):
            raise ApiError('RunCallback: monitor must be the name of a metric, such as "val_loss"')
        if mode not in ("auto", "min", "max"):
            raise ApiError(f"RunCallback: mode must be auto, min or max, not {mode!r}")
        folder = None if run_dir is None else os.fspath(run_dir)
        self.settings = RunSettings(folder, every, monitor, mode)

    def on_train_begin(self, logs: Any = None) -> None:
        if MARK not in vars(self.model):
            raise ApiError("RunCallback needs trainer.distribute(model) before fit")


def _interval(given: int | str) -> Duration | Literal["auto"]:
    if lower_case(given) == "auto":
        return "auto"
    try:
        every = Duration.parse(given)
    except ValueError as error:
        raise ApiError(f"RunCallback: checkpoint_every: {error}") from None
    if not every.amount:
        raise ApiError("RunCallback: checkpoint_every must be more than zero")
    return every
