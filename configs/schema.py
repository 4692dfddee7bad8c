"""Every setting of a run. The JSON Schema and the table in docs/configuration.md come from here.

The defaults of the settings marked as mathematics are frozen: a run's hash leaves out what equals
its default, so changing one would silently give old runs a new meaning.
"""

from fractions import Fraction
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from ringleader.configs.fields import (
    Amount,
    AnyCase,
    AutoInterval,
    Count,
    Free,
    Interval,
    Megabytes,
    Offset,
    OneOrMany,
    OrEmpty,
    Positive,
    Prose,
    Seconds,
    Section,
    Splits,
    Switch,
    Text,
    TimeLimit,
    Whole,
    section,
    setting,
)
from ringleader.configs.init_from import Filled, InitFrom, Patterns
from ringleader.configs.optimization import ObjectiveSettings, Optimizer
from ringleader.configs.schedules import Schedule
from ringleader.configs.task_name import SCRIPT
from ringleader.configs.units import Duration

MATHEMATICS = "mathematics"


class Train(Section):
    batch_size: Annotated[Count, MATHEMATICS] = setting(
        128, "Global. At least the rank count; it need not divide by it."
    )
    max_micro_batch: Count | None = setting(None, "Per rank. A larger slice is accumulated.")
    length: Interval = setting(
        Duration.parse("2 epochs"), "How long to train. A longer one continues a finished run."
    )
    optimizer: Annotated[Optimizer, MATHEMATICS] = section(
        Optimizer, "Any Keras optimizer. Further keys go to its constructor."
    )
    schedule: Annotated[Schedule, MATHEMATICS] = section(
        Schedule, "How the rate changes. It states its own span."
    )
    clip_norm: Annotated[Positive | None, MATHEMATICS] = setting(
        None, "Clip the global norm of the averaged gradients to this."
    )
    weight_decay: Annotated[Amount, MATHEMATICS] = setting(
        0.0, "Adds this times half the kernels' squares to the loss."
    )
    no_decay: Annotated[Patterns, MATHEMATICS] = setting(
        [], "Patterns of the weights that neither `weight_decay` nor the optimizer's own decays."
    )
    freeze: Annotated[dict[Filled, Offset], OrEmpty, MATHEMATICS] = setting(
        {}, "Patterns of weights, each with [how long they stay frozen](fine-tuning.md#freezing)."
    )
    moving_average: Annotated[Annotated[Positive, Field(lt=1)] | None, MATHEMATICS] = setting(
        None, "The decay of an average of the weights, which scoring and export use."
    )
    sync_batch_norm: Annotated[bool, MATHEMATICS] = setting(
        False, "Batch norm uses the global batch."
    )
    objectives: Annotated[dict[str, ObjectiveSettings], OrEmpty, MATHEMATICS] = setting(
        {}, "By objective name: its own `optimizer`, `schedule`, `clip_norm` and `every`."
    )
    precision: Annotated[
        Literal["float32", "mixed_float16", "mixed_bfloat16"], AnyCase, MATHEMATICS
    ] = setting("float32", "Or `mixed_float16`, `mixed_bfloat16`.")
    xla: Switch = setting(
        "auto", "Compile gradients and update. `auto` takes [what is faster](performance.md#xla)."
    )
    deterministic: bool = setting(
        False, "TensorFlow's deterministic kernels; an exact resume on GPUs needs them."
    )

    @property
    def follows_validation(self) -> bool:
        """Whether a rate depends on the scores, which makes what is validated mathematics."""
        return any(schedule.name == "plateau" for schedule in self._schedules())

    def is_spent(self, step: int, epochs: Fraction) -> bool:
        """Whether every rate is 0 for good after so many steps and epochs."""
        return all(schedule.is_spent(step, epochs) for schedule in self._schedules())

    def _schedules(self) -> list[Schedule]:
        return [self.schedule, *(own.schedule for own in self.objectives.values() if own.schedule)]


class Allreduce(Section):
    algorithm: Annotated[Literal["ring", "auto"], AnyCase] = setting(
        "ring",
        "Or `auto`, the library's own choice. Open MPI obeys `ring`. NCCL does with "
        "`train.deterministic`, unless you set `NCCL_ALGO`. `run.json` records what was used.",
    )
    compression: Annotated[Literal["float16"] | None, AnyCase, MATHEMATICS] = setting(
        None, "`float16` halves the gradients on the wire."
    )
    overlap: Switch = setting(
        "auto",
        "Exchange gradients during the backward pass. Without XLA, `auto` is on across hosts "
        "and on GPUs.",
    )


class Profile(Section):
    after: Whole = setting(10, "Steps to pass first.")
    steps: Count = setting(5, "Steps to trace.")


class Log(Section):
    every: Interval = setting(
        Duration.parse(100), "How often to record the loss, the metrics and the speed."
    )
    rate_of: Text | None = setting(
        None, "A metric or loss term whose total a second is logged too, as `<name>_per_second`."
    )
    histograms: Interval | None = setting(None, "How often to record weights and gradients.")
    pictures: Interval | None = setting(
        Duration.parse("1 epoch"),
        "How often to call the task's `pictures` and `texts`; also at the end.",
    )
    profile: Profile | None = setting(None, "Trace some steps, for XProf and Perfetto.")


class Validate(Section):
    every: Interval | None = setting(
        Duration.parse("1 epoch"), "Also at the end. `null` trains without validation."
    )
    metric: Text = setting("loss", "The score that decides what is best.")
    mode: Annotated[Literal["min", "max"], AnyCase] = setting("min", "Or `max`.")
    patience: Count | None = setting(None, "Finish after so many validations without a new best.")
    batch_size: Count | None = setting(
        None, "Global, and for the test too. By default the training batch."
    )
    splits: Splits | None = setting(
        None,
        "By default `validation`, if there is one. The first decides what is best; `train` may "
        "be among them.",
    )
    examples: Count | None = setting(None, "Score only the first so many of each split.")


class Test(Section):
    every: Interval | None = setting(None, "Test at this interval, besides at the end.")
    splits: Splits | None = setting(
        None, "By default `test`, if there is one. `[]` skips the test."
    )
    examples: Count | None = setting(None, "Score only the first so many of each split.")
    weights: Annotated[Literal["last", "best"], AnyCase] = setting(
        "last", "Or `best`, for the final test."
    )


class CheckpointSettings(Section):
    every: AutoInterval | None = setting(
        "auto",
        "`auto` spends about 1% of the time on saves, one to ten minutes apart. A stop, a failure, "
        "the end and a score among the best also save.",
    )
    rescue: bool = setting(True, "After a failure, a surviving rank saves the last completed step.")
    keep_last: Count = setting(2, "How many of the newest to keep.")
    keep_best: Whole = setting(3, "How many of the best to keep.")
    keep_every: Interval | None = setting(None, "Save a permanent checkpoint at this interval.")


class Tolerate(Section):
    bad_examples: Whole = setting(
        0, "How many examples that cannot be read or used the whole run may pass over."
    )
    non_finite_steps: Whole = setting(
        0, "How many steps with a NaN or an infinity the whole run may skip."
    )


class WatchdogSettings(Section):
    timeout: Seconds = setting(300.0, "How long a step or a scoring batch may take.")
    startup_timeout: Seconds = setting(
        1800.0, "How long start-up, a compile, a save or summaries may take."
    )


class Resources(Section):
    site: Text | None = setting(
        None, "The cluster's profile: a shipped name, or a file relative to this one."
    )
    nodes: Count = setting(1, "How many nodes `submit` asks for.")
    ranks_per_node: Count | None = setting(None, "By default one for each GPU, or 1.")
    gpus_per_node: Whole | None = setting(
        None, "By default one for each rank, where nodes have GPUs. `0` asks for none."
    )
    gpu_type: Text | None = setting(None, "The GPU's model, as Slurm names it, such as `a100`.")
    cpus_per_rank: Count | None = setting(
        None, "Slurm's CPUs. By default [one GPU's share of a node's cores](resources.md#cores)."
    )
    memory: Megabytes | None = setting(None, "For each node, such as `64G`.")
    time: TimeLimit | None = setting(None, "One Slurm job's limit, such as `12:00:00`.")
    account: Text | None = setting(None, "The Slurm account to charge.")
    partition: Text | None = setting(None, "The Slurm partition to queue in.")
    qos: Text | None = setting(None, "Slurm's quality of service.")
    mail: Text | None = setting(None, "An address that Slurm writes to when the run has ended.")
    stage: Annotated[list[Text], OneOrMany, BeforeValidator(lambda names: names or [])] = setting(
        [], "Names of `paths` to [copy to each node's local disk](staging.md). A tar is unpacked."
    )
    stage_dir: Text | None = setting(
        None, "That disk. By default `$LOCAL_SCRATCH`, `$SLURM_TMPDIR` or the temporary folder."
    )
    save_margin: Seconds = setting(120.0, "How long before the time limit a job saves.")
    max_restarts: Whole = setting(
        2, "Restarts after a lost rank or node, counted since the job last saved a new step."
    )
    max_total_time: TimeLimit | None = setting(
        None, "A time limit for all launches together, start-up included."
    )


class Config(Section):
    name: Annotated[Text, Field(min_length=1)] = setting(
        ..., "Begins the run folder's name. By default the file's name."
    )
    description: Prose = setting("", "Shown by `runs`, `status` and `report`.")
    task: Annotated[Text, Field(min_length=1)] = setting(
        ..., "A built-in name, `file.py:Class` relative to this file, or `module:Class`."
    )
    command: list[Text] = setting(
        [], "The words of your own program, with `task: script`. `run -- COMMAND` fills in both."
    )
    params: Annotated[dict[str, Free], OrEmpty] = setting({}, "The task's own settings.")
    paths: Annotated[dict[str, Text], OrEmpty] = setting(
        {},
        "Locations, by name. `~` and `$NAME` expand where the rank runs, `$$` is a dollar sign, "
        "and a relative path starts at the working directory.",
    )
    seed: Annotated[Whole, Field(lt=2**32), MATHEMATICS] = setting(
        0, "Decides the first weights, the order of the data and every random draw."
    )
    init_from: Annotated[InitFrom | None, MATHEMATICS] = setting(
        None, "Start from other weights. A path alone loads all that fit."
    )
    train: Train = section(Train, "The batch, the length and the optimizer.")
    allreduce: Allreduce = section(Allreduce, "How gradients are averaged.")
    log: Log = section(Log, "What rank 0 records, and how often.")
    # pydantic's models already have a method of this name.
    validation: Validate = section(
        Validate, "Scoring during training, and what counts as best.", alias="validate"
    )
    test: Test = section(Test, "Scoring at the end.")
    checkpoint: CheckpointSettings = section(CheckpointSettings, "When to save, and what to keep.")
    tolerate: Tolerate = section(Tolerate, "What a run may get past. A resume may raise these.")
    watchdog: WatchdogSettings = section(WatchdogSettings, "When a rank counts as hung.")
    resources: Resources = section(
        Resources, "What `submit` asks of Slurm, and the bounds on restarts."
    )

    @model_validator(mode="after")
    def _command_is_no_task(self) -> Self:
        if self.command and self.task != SCRIPT:
            raise ValueError(f"command needs `task: {SCRIPT}`")
        return self

    @model_validator(mode="after")
    def _validates_for_a_plateau(self) -> Self:
        every = self.validation.every
        if self.train.follows_validation and (every is None or every.unit == "seconds"):
            raise ValueError(
                "the plateau schedule follows the validation scores, so it needs validate.every "
                "in steps or epochs"
            )
        return self

    @model_validator(mode="after")
    def _keeps_what_the_test_needs(self) -> Self:
        if self.test.weights == "best" and not self.checkpoint.keep_best:
            raise ValueError("test.weights: best needs checkpoint.keep_best of at least 1")
        validated = {"validation"} if self.validation.splits is None else {*self.validation.splits}
        tested = {"test"} if self.test.splits is None else {*self.test.splits}
        if self.validation.every and (both := validated & tested):
            raise ValueError(f"{min(both)} cannot be in both validate.splits and test.splits")
        return self


class UserDefaults(Section):
    """The per-user file."""

    runs: Text = "runs"
    resources: Resources = Field(default_factory=Resources)
