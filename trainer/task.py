"""Task: all that a user writes. docs/tasks.md is the guide."""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import tensorflow as tf
from pydantic import BaseModel, ConfigDict

from ringleader.trainer.data.dataset import Data


@dataclass(frozen=True)
class Output:
    """The loss and the metrics of a batch. Every tensor has one value for each example.

    That shape, (batch,), makes the result the same however the batch is split among ranks and
    micro-batches. Do not add `model.losses`: the trainer adds Keras's regularizers and `add_loss`
    values once.

    Attributes:
        loss: One of the forms below, or a dict of named terms, which are added up and each logged.
        metrics: Names, each with one of the forms below or a `WholeSet`, such as `auc(...)`.

    Forms:
        tensor: Its mean over the examples.
        (sums, counts): The total of the sums over the total of the counts in the global batch, as
            for a mean over unmasked tokens or valid pixels. A batch without any count gives 0 and
            no gradient. The training log has the mean of the steps' values, and a split's score is
            its total over its total.
        WholeBatch(compute, *tensors): A function of the whole global batch.

    The setting `log.rate_of` names a metric, whose values are totalled, or a (sums, counts) term of
    the loss, whose counts are. Those counts join the gradients' message, so on three ranks or more
    the setting may change their rounding. The rate leaves out evaluation, saving and each attempt's
    first step.
    """

    loss: Any = None
    metrics: Mapping[str, Any] = field(default_factory=dict)


class WholeBatch:
    """A loss that compares examples, such as InfoNCE: `compute(*tensors)` sees the global batch.

    It may be the loss, one of its terms or a metric. `0.5 * WholeBatch(...)` weights it.

    Args:
        compute: TensorFlow code that gets all `train.batch_size` rows, in order, and returns a
            scalar. It must take the number of rows from its arguments. It may use the task's
            variables and layers, and update variables that are not trained, such as MoCo's queue;
            that happens once a step, and never in evaluation. What it draws from `keras.random` is
            the same on every rank. A tensor or a random draw of one rank's that is not passed to it
            is refused.
        *tensors: Numbers or booleans without a Keras mask, with one row of a fixed shape for each
            example. Every rank holds all rows, so reduce what you can first: for Dice, pass each
            example's overlap and size, not its pixels.

    Evaluation takes the mean over consecutive batches of `train.batch_size` examples, in the
    split's order, whatever `validate.batch_size` is. The last batch is filled up with the examples
    before it, and counts for its new ones; a smaller split is one batch.

    With gradient accumulation, all micro-batches first go forward for the tensors alone. Then each
    goes forward and backward with the same draws, and `compute` is evaluated for each. That costs
    one more forward pass, holds one micro-batch's activations, and rules out `tf.random` in the
    loss. The same goes for (sums, counts), unless the counts come from the data alone. Without
    accumulation there is one pass, or two for a recurrent model under XLA.
    """

    def __init__(self, compute: Callable[..., Any], *tensors: Any) -> None:
        self.compute = compute
        self.tensors = tensors

    def __mul__(self, weight: Any) -> "WholeBatch":
        compute = self.compute
        return WholeBatch(lambda *rows: weight * compute(*rows), *self.tensors)

    __rmul__ = __mul__


class WholeSet:
    """A metric that is no mean, such as AUC: `compute(*arrays)` sees the whole split at once.

    Each tensor has one row for each example. `compute` gets them as NumPy arrays in the split's
    order, and returns a number or a dict of numbers. Training steps do not compute it, and rank 0
    holds its tensors for the whole split.
    """

    def __init__(self, compute: Callable[..., Any], *tensors: Any) -> None:
        self.compute = compute
        self.tensors = tensors


@dataclass(frozen=True)
class Objective:
    """Loss terms, and the variables that one optimizer moves to lower their sum.

    Attributes:
        terms: Names in the dict that is `Output.loss`; by default all.
        variables: Variables, layers or models; by default all that are trainable.
    """

    terms: Sequence[str] | None = None
    variables: Sequence[Any] | None = None


class _Optional:
    """A method of Task's that only `super()` finds, since a task may have other uses for its name.

    So `hasattr(self, "texts")` is false until the task sets it, and a mixin's is not hidden.
    """

    def __init__(self, method: Callable[..., Any]) -> None:
        self._method = method

    def __get__(self, task: "Task | None", owner: type) -> Any:
        name = self._method.__name__
        if task is not None:
            later = super(Task, task)
            if hasattr(later, name) or getattr(owner, name) is self._method:
                return getattr(later, name)
        return self._method.__get__(task, owner)


class Task:
    """A model, its data and its loss. Define `build`, `data` and `loss`; the rest is optional.

    Attributes:
        params: The config's `params`, checked by the pydantic model `Params`.
        paths: The config's `paths`, expanded.
        step: A variable with the number of completed steps.
        run_dir: The run folder, from `data` and `build` on. In `evaluate`, `predict` and `export`
            it is the trained run's, and in a check before the run exists, a temporary one. Every
            rank builds the task, so write there only from `on_record` or `on_end`.

    Methods that take a batch, except `texts`, are traced as by `tf.function`, with AutoGraph. Raise
    `UsageError` for a mistake that should be shown as one line, without a traceback, and its
    subclass `DataError` for an example that cannot be used.

    The callbacks `texts`, `on_record` and `on_end` are plain Python on rank 0. They may read the
    weights, and must not change them. An exception in one becomes a warning, and later calls are
    still made. A task may use those three names and `run_dir` for attributes of its own; a method
    of such a name that cannot take the arguments draws a warning.
    """

    class Params(BaseModel):
        """A task's own settings, filled from `params:` in the config."""

        model_config = ConfigDict(extra="forbid", protected_namespaces=())

    params: Any
    paths: Mapping[str, Path]
    step: tf.Variable
    run_dir: Path  # set after __init__, unless the task has its own

    def __init__(self, params: Any = None, paths: Mapping[str, Path] | None = None) -> None:
        self.params = self.Params() if params is None else params
        self.paths = {} if paths is None else paths
        self.step = tf.Variable(0, dtype=tf.int64, trainable=False)

    def build(self) -> None:
        """Make the models. Those kept as attributes are what a checkpoint saves.

        That covers Keras layers and models, `tf.Module`s and variables, also in lists and dicts.
        Variables that are not trainable, such as batch-norm statistics, move separately on each
        rank; rank 0's are saved, and sent to the others before evaluation.

        Vocabularies, `tf.lookup` tables, bin boundaries and a `Normalization` that is no attribute
        are not saved, so make them here, from the same data every time. One that differs between
        ranks, or from the checkpoint's, is refused. A layer that only a map uses is compared for
        the same split; one before `precompute`, or inside a `tf.data` pipeline, is not compared.
        `PYTHONHASHSEED` is 0 unless you give it a number, so a set of strings has one order.
        """
        raise NotImplementedError

    def data(self, split: str) -> Data | None:
        """The "train", "validation", "test" or any other split; None if there is none."""
        raise NotImplementedError

    def loss(self, batch: Any, training: bool) -> Output:
        """The loss and metrics of each example. `training` is false in evaluation.

        Dropout and `keras.random` are seeded from the run's seed, the step, the rank and the
        micro-batch. A draw that must be the same at any rank count belongs in `Data.map`.
        """
        raise NotImplementedError

    def after_step(self) -> None:
        """Change weights after each update, as for an EMA teacher. Traced, and run on every rank.

        It runs after the optimizers and before `train.moving_average`, and not for a step that is
        skipped. `self.step` is what that step's `loss` saw. Batch-norm statistics that it uses are
        first set to rank 0's, so all ranks have one teacher, and a resume is exact.
        """

    def evaluate(self, batch: Any) -> Output:
        """Override this where evaluation differs from `loss`. It may leave out the loss."""
        return self.loss(batch, False)

    def pictures(self, batch: Any) -> Mapping[str, tf.Tensor]:
        """Named images of shape (examples, height, width, 1 or 3), as uint8 or from 0 to 1.

        It is called as often as `log.pictures` says, always with the same 8 examples: one from each
        eighth of the validation split, or else of the training split. A `tf.data` stream gives them
        from the part that is validated, or else its first 8.
        """
        return {}

    def histograms(self, batch: Any) -> Mapping[str, tf.Tensor]:
        """Named tensors whose values are shown as histograms, along with the pictures."""
        return {}

    @_Optional
    def texts(self, batch: Any) -> Mapping[str, Any]:
        """Named texts for the examples of `pictures`: a string, or a list or tensor of one each.

        Each goes to pictures/step-*/NAME.txt, with a line `---` between examples, and as plain text
        to TensorBoard and the report. The other ranks wait for up to `watchdog.startup_timeout`;
        then the run fails as a hang.
        """
        return {}

    @_Optional
    def on_record(self, split: str, step: int, values: dict[str, float]) -> None:
        """A callback for each row of each metrics/<split>.csv, in order, off the main thread.

        Steps that are done again, after a failure or `resume --from`, give their rows again, and
        the table keeps the later row. Training waits 5 s for a step's calls, or a quarter of
        `watchdog.timeout` if that is less. Then it warns and goes on, so later calls see a later
        step's weights. Up to 20,000 rows wait.
        """

    @_Optional
    def on_end(self, state: str) -> None:
        """A callback at the end of each attempt, after the last save, on `on_record`'s thread.

        `state` is "finished" or "stopped"; a requeue counts as stopped, and a failure makes no
        call. The weights are the last ones, or with `test.weights: best` the tested ones, and never
        their EMA. The run counts as finished only afterwards, so if the job is killed meanwhile, a
        resume calls this again.

        At the end, the job waits `watchdog.timeout` (30 s at least) for one call of this or of
        `on_record`. For each of the two it waits a third of `watchdog.startup_timeout` in all, or
        in a stop a sixth of `resources.save_margin`. Then it prints the callback's stack and ends
        as it would have.
        """

    def predict(self, batch: Any) -> Any:
        """For `predict` and `export`: a tensor or a dict of them, with a row for each example."""
        raise NotImplementedError

    def save_prediction(self, prediction: Any, path: Path) -> None:
        """Write one example's row of `predict` in your own format. `path` lacks a suffix."""
        raise NotImplementedError

    def objectives(self) -> Mapping[str, Objective]:
        """One optimizer for each name, as for a GAN. `train.objectives.<name>` has its settings.

        All share one forward pass, and those with the same terms share the backward pass too.
        """
        return {"main": Objective()}


def defines(task: Task, method: str) -> bool:
    return getattr(type(task), method) is not getattr(Task, method)


def hook(task: Task, name: str) -> Callable[..., Any] | None:
    """The task's own `texts`, `on_record` or `on_end`, unless that name is something else."""
    method = _own_method(task, name)
    return method if method and _fits(method, name) else None


def misfit_hooks(task: Task) -> Iterator[str]:
    """A warning for each method that has a hook's name, and cannot take its arguments."""
    for name in ("texts", "on_record", "on_end"):
        if _own_method(task, name) and not hook(task, name):
            yield (
                f"{type(task).__name__}.{name} is not called by Ringleader, which would need "
                f"{name}({', '.join(_parameters(name))}); if it is your own, rename it"
            )


def _own_method(task: Task, name: str) -> Callable[..., Any] | None:
    holders = [task, *(each for each in type(task).__mro__ if each is not Task)]
    holder = next((each for each in holders if name in vars(each)), task)
    return getattr(task, name) if holder is not task and callable(vars(holder)[name]) else None


def _fits(method: Callable[..., Any], name: str) -> bool:
    try:
        inspect.signature(method).bind(*_parameters(name)[1:])
    except (TypeError, ValueError):
        return False
    return True


def _parameters(name: str) -> list[str]:
    return list(inspect.signature(getattr(Task, name)).parameters)
