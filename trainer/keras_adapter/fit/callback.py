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
    """Checkpointing, resuming and fault tolerance for `fit`. Give it to `fit` on every rank.

    - `run_dir` is the run folder where no launcher started the script; the default is
      runs/<script>-<hash of the command line>. Under the launcher, use `--run-dir`.
    - `checkpoint_every` is 500 (steps), "2 epochs", "10 min" or "auto". The default is the setting
      `checkpoint.every`. A new best score, a stop, a failure and the last epoch also save.
    - `monitor` and `mode` choose the best checkpoints, as for Keras's ModelCheckpoint. The default
      is "val_loss". `status` calls a training metric such as "loss" `train_loss`.

    On a stop or preemption it saves after the current or the next step, or the current validation
    batch, and raises SystemExit with 130 or 75. When the script is run again, `fit` resumes at that
    step. A `fit` that has finished, or that a callback has ended, loads its last checkpoint and
    returns; a greater `epochs` trains on. A script's second `fit` is kept in fit-2/, and so on.
    `status` and `report` show the latest, and `resume --from` applies to the first.

    What a resume does:
    - It restores weights, optimizers, the loss scale, the learning rate, each rank's Keras seeds,
      metrics and recurrent states, History, and the state of EarlyStopping, ReduceLROnPlateau,
      ModelCheckpoint and SwapEMAWeights. On another number of ranks, stateful RNNs start from zero.
    - It reads the input again from the start of the interrupted epoch, without training on it. With
      `steps_per_epoch` it reads earlier epochs too, but for at most a minute.
    - It repeats an interrupted validation, and `on_epoch_begin`, whose changes to variables it
      undoes.
    - It does not restore your own callbacks, `tf.random`, or Python's and NumPy's generators. Give
      CSVLogger `append=True`.
    - It refuses changed variables, and warns of other batches or a changed learning rate. Other
      changes to the script are not noticed.

    When a rank fails, a surviving rank saves an emergency checkpoint of the last completed step, as
    it was before `on_train_batch_end`. The resume runs that step's callbacks again, so one that
    writes a file may repeat a line. An exception reaches the script once the step is saved, so all
    ranks may catch it and call `fit` again. The run goes back to its last checkpoint instead if:
    - every surviving rank is in the middle of its update;
    - the loss is not finite and the gradients do not show it;
    - a single process with `jit_compile` fails or meets a NaN inside the step;
    - a callback has compiled the model again;
    - all ranks' metrics and recurrent states exceed both 512 KiB and 2% of the weights, or rank 0
      is lost and the non-trainable variables that a step assigns to (a teacher network's) do.

    An emergency checkpoint needs a second copy of the weights in memory only with `run_eagerly`,
    with an optimizer that is no attribute of the model, and in a step with several updates, such as
    a GAN's, where it holds those of all but the last optimizer.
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
