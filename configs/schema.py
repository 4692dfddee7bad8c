"""Every setting of a run. The JSON Schema and the table in docs/configuration.md come from here.

The settings marked MATHEMATICS decide a run's result. Their defaults are frozen: a run's hash
leaves out what equals its default, so changing one would silently give old runs a new meaning.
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
    Number,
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
        128, "Global batch size: any number from the rank count up."
    )
    max_micro_batch: Count | None = setting(
        None, "Gradient accumulation: the most examples that a rank computes at once."
    )
    length: Interval = setting(
        Duration.parse("2 epochs"), "How long to train. A longer one continues a finished run."
    )
    optimizer: Annotated[Optimizer, MATHEMATICS] = section(
        Optimizer, "Any Keras optimizer. Further hyperparameters go to its constructor."
    )
    schedule: Annotated[Schedule, MATHEMATICS] = section(
        Schedule, "[Learning-rate schedule](training.md#learning-rate-schedules)."
    )
    clip_norm: Annotated[Positive | None, MATHEMATICS] = setting(
        None, "Gradient clipping: the largest global norm of the averaged gradients."
    )
    weight_decay: Annotated[Amount, MATHEMATICS] = setting(
        0.0, "Weight decay (L2): adds this times half the kernels' squares to the loss."
    )
    no_decay: Annotated[Patterns, MATHEMATICS] = setting(
        [], "Weight decay, the optimizer's too, skips weights that match these patterns."
    )
    freeze: Annotated[dict[Filled, Offset], OrEmpty, MATHEMATICS] = setting(
        {}, "[Layer freezing](fine-tuning.md#freezing-layers): patterns, each with a duration."
    )
    moving_average: Annotated[Annotated[Positive, Field(lt=1)] | None, MATHEMATICS] = setting(
        None, "EMA (exponential moving average) of the weights: its decay."
    )
    sync_batch_norm: Annotated[bool, MATHEMATICS] = setting(
        False, "Synchronised batch normalisation, over the global batch."
    )
    objectives: Annotated[dict[str, ObjectiveSettings], OrEmpty, MATHEMATICS] = setting(
        {}, "[GANs and multiple optimizers](training.md#gans-and-multiple-optimizers)."
    )
    precision: Annotated[
        Literal["float32", "mixed_float16", "mixed_bfloat16"], AnyCase, MATHEMATICS
    ] = setting("float32", "Mixed precision: `mixed_float16` or `mixed_bfloat16`.")
    xla: Switch = setting(
        "auto", "XLA compilation. `auto` takes [what is faster](performance.md#xla)."
    )
    deterministic: bool = setting(
        False, "Reproducibility: deterministic kernels, for an exact resume on GPUs."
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
        "Or `auto`, the library's choice. NCCL obeys `ring` only with `train.deterministic` and "
        "no `NCCL_ALGO`. `run.json` records what was used.",
    )
    compression: Annotated[Literal["float16"] | None, AnyCase, MATHEMATICS] = setting(
        None, "Gradient compression: `float16`."
    )
    overlap: Switch = setting(
        "auto",
        "Overlap communication with the backward pass. Without XLA, `auto` is on across nodes "
        "and on GPUs.",
    )


class Profile(Section):
    after: Whole = setting(10, "Steps to skip.")
    steps: Count = setting(5, "Steps to trace.")


class Log(Section):
    every: Interval = setting(Duration.parse(100), "How often to log loss, metrics and throughput.")
    rate_of: Text | None = setting(
        None, "Tokens per second: a metric or loss term to log as `<name>_per_second`."
    )
    histograms: Interval | None = setting(None, "How often to log weights and gradients.")
    pictures: Interval | None = setting(
        Duration.parse("1 epoch"),
        "How often to call the task's `pictures` and `texts`; also at the end.",
    )
    profile: Profile | None = setting(None, "Profiling of rank 0, for XProf and Perfetto.")


class Validate(Section):
    every: Interval | None = setting(
        Duration.parse("1 epoch"), "Also at the end. `null` trains without validation."
    )
    metric: Text = setting("loss", "The metric that picks the best checkpoint.")
    mode: Annotated[Literal["min", "max"], AnyCase] = setting(
        "min", "Set `max` if a higher `metric` is better, as for accuracy."
    )
    patience: Count | None = setting(
        None, "Early stopping, after this many validations without improvement."
    )
    target: Number | None = setting(None, "Stop a task early once `metric` has reached this value.")
    batch_size: Count | None = setting(
        None, "Global, also for tests. By default `train.batch_size`."
    )
    splits: Splits | None = setting(
        None, "By default `validation`. The first picks the best checkpoint. May include `train`."
    )
    examples: Count | None = setting(None, "Use only each split's first examples.")


class Test(Section):
    every: Interval | None = setting(None, "Also test at this interval.")
    splits: Splits | None = setting(None, "By default `test`. `[]` skips the test.")
    examples: Count | None = setting(None, "Use only each split's first examples.")
    weights: Annotated[Literal["last", "best"], AnyCase] = setting(
        "last", "Or `best`, for the final test."
    )


class CheckpointSettings(Section):
    every: AutoInterval | None = setting(
        "auto",
        "`auto` spends about 1% of the time on saves, one to ten minutes apart. A stop, the end "
        "and a score among the best also save.",
    )
    rescue: bool = setting(
        True, "Emergency checkpoint: after a failure, save the last completed step."
    )
    keep_last: Count = setting(2, "Newest checkpoints to keep.")
    keep_best: Whole = setting(3, "Best checkpoints to keep.")
    keep_every: Interval | None = setting(None, "Save a permanent checkpoint at this interval.")


class Tolerate(Section):
    bad_examples: Whole = setting(0, "Corrupt or unreadable examples that the whole run may skip.")
    non_finite_steps: Whole = setting(0, "Steps with NaN or infinity that the whole run may skip.")


class WatchdogSettings(Section):
    timeout: Seconds = setting(300.0, "How long a step or a scoring batch may take.")
    startup_timeout: Seconds = setting(
        1800.0, "How long start-up, a compile, a save or summaries may take."
    )


class Resources(Section):
    site: Text | None = setting(
        None, "Cluster profile: a shipped name, or a file relative to this one."
    )
    nodes: Count = setting(1, "Multi-node training: the node count.")
    ranks_per_node: Count | None = setting(None, "By default one for each GPU, or 1.")
    gpus_per_node: Whole | None = setting(
        None,
        "Multi-GPU training. By default one for each rank, if nodes have GPUs. `0` asks for none.",
    )
    gpu_type: Text | None = setting(None, "Slurm's name, such as `a100`.")
    cpus_per_rank: Count | None = setting(
        None, "By default [one GPU's share of a node's cores](resources.md#cores)."
    )
    memory: Megabytes | None = setting(None, "For each node, such as `64G`.")
    time: TimeLimit | None = setting(None, "One Slurm job's limit, such as `12:00:00`.")
    account: Text | None = setting(None, "Slurm account.")
    partition: Text | None = setting(None, "Slurm partition (queue).")
    qos: Text | None = setting(None, "Slurm's quality of service.")
    mail: Text | None = setting(None, "Email address to notify when the run ends.")
    stage: Annotated[list[Text], OneOrMany, BeforeValidator(lambda names: names or [])] = setting(
        [], "[Data staging](staging.md): names of `paths` to copy to each node's local disk."
    )
    stage_dir: Text | None = setting(
        None, "That disk. By default `$LOCAL_SCRATCH`, `$SLURM_TMPDIR` or the temporary folder."
    )
    save_margin: Seconds = setting(120.0, "How long before the time limit a job saves.")
    max_restarts: Whole = setting(
        2, "Fault tolerance: restarts after a lost rank or node, since the last new checkpoint."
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
        [], "Your own program, with `task: script`. `run -- COMMAND` sets both."
    )
    params: Annotated[dict[str, Free], OrEmpty] = setting({}, "Hyperparameters of the task.")
    paths: Annotated[dict[str, Text], OrEmpty] = setting(
        {},
        "Named locations, relative to the working directory. `~` and `$NAME` expand where the "
        "rank runs; `$$` is a dollar sign.",
    )
    seed: Annotated[Whole, Field(lt=2**32), MATHEMATICS] = setting(
        0, "Reproducibility: seeds the weights, the data order and every random draw."
    )
    init_from: Annotated[InitFrom | None, MATHEMATICS] = setting(
        None, "[Transfer learning](fine-tuning.md) from pretrained weights."
    )
    train: Train = section(Train, "Training hyperparameters.")
    allreduce: Allreduce = section(Allreduce, "Gradient averaging.")
    log: Log = section(Log, "Logging and TensorBoard.")
    # pydantic's models already have a method of this name.
    validation: Validate = section(Validate, "Validation during training.", alias="validate")
    test: Test = section(Test, "The final test.")
    checkpoint: CheckpointSettings = section(CheckpointSettings, "Checkpointing.")
    tolerate: Tolerate = section(Tolerate, "Fault tolerance. A resume may raise these.")
    watchdog: WatchdogSettings = section(WatchdogSettings, "Hang detection.")
    resources: Resources = section(Resources, "Slurm resources and restarts.")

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
