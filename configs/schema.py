"""Every setting of a run. docs/configuration.md describes them.

The defaults of the settings marked as mathematics are frozen: a run's hash leaves out what equals
its default, so changing one would silently give old runs a new meaning.
"""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from ringleader.configs.fields import (
    Amount,
    AnyCase,
    Count,
    Free,
    Interval,
    Megabytes,
    OrEmpty,
    Positive,
    Seconds,
    Section,
    Splits,
    Switch,
    Text,
    TimeLimit,
    Whole,
)
from ringleader.configs.init_from import InitFrom
from ringleader.configs.optimization import Objective, Optimizer, Schedule
from ringleader.configs.task_name import SCRIPT
from ringleader.configs.units import Duration

MATHEMATICS = "mathematics"


class Train(Section):
    batch_size: Annotated[Count, MATHEMATICS] = 128
    max_micro_batch: Count | None = None
    length: Interval = Duration.parse("2 epochs")
    optimizer: Annotated[Optimizer, MATHEMATICS] = Field(default_factory=Optimizer)
    schedule: Annotated[Schedule, MATHEMATICS] = Field(default_factory=Schedule)
    clip_norm: Annotated[Positive | None, MATHEMATICS] = None
    weight_decay: Annotated[Amount, MATHEMATICS] = 0.0
    moving_average: Annotated[Annotated[Positive, Field(lt=1)] | None, MATHEMATICS] = None
    sync_batch_norm: Annotated[bool, MATHEMATICS] = False
    objectives: Annotated[dict[str, Objective], OrEmpty, MATHEMATICS] = {}
    precision: Annotated[
        Literal["float32", "mixed_float16", "mixed_bfloat16"], AnyCase, MATHEMATICS
    ] = "float32"
    xla: Switch = "auto"
    deterministic: bool = False


class Allreduce(Section):
    algorithm: Annotated[Literal["ring", "auto"], AnyCase] = "ring"
    compression: Annotated[Literal["float16"] | None, AnyCase, MATHEMATICS] = None
    overlap: Switch = "auto"


class Profile(Section):
    after: Whole = 10
    steps: Count = 5


class Log(Section):
    every: Interval = Duration.parse(100)
    histograms: Interval | None = None
    pictures: Interval | None = Duration.parse("1 epoch")
    profile: Profile | None = None


class Validate(Section):
    every: Interval | None = Duration.parse("1 epoch")
    metric: Text = "loss"
    mode: Annotated[Literal["min", "max"], AnyCase] = "min"
    patience: Count | None = None
    batch_size: Count | None = None
    splits: Splits | None = None
    examples: Count | None = None


class Test(Section):
    every: Interval | None = None
    splits: Splits | None = None
    examples: Count | None = None
    weights: Annotated[Literal["last", "best"], AnyCase] = "last"


class Checkpoint(Section):
    every: Interval | None = Duration.parse("10 min")
    keep_last: Count = 2
    keep_best: Whole = 3
    keep_every: Interval | None = None


class Watchdog(Section):
    timeout: Seconds = 300.0
    startup_timeout: Seconds = 1800.0


class Resources(Section):
    site: Text | None = None
    nodes: Count = 1
    ranks_per_node: Count | None = None
    gpus_per_node: Whole | None = None
    cpus_per_rank: Count | None = None
    memory: Megabytes | None = None
    time: TimeLimit | None = None
    account: Text | None = None
    partition: Text | None = None
    qos: Text | None = None
    save_margin: Seconds = 120.0
    max_restarts: Whole = 2
    max_total_time: TimeLimit | None = None


class Config(Section):
    name: Annotated[Text, Field(min_length=1)]
    description: Text = ""
    task: Annotated[Text, Field(min_length=1)]
    command: list[Text] = []
    params: Annotated[dict[str, Free], OrEmpty] = {}
    paths: Annotated[dict[str, Text], OrEmpty] = {}
    seed: Annotated[Whole, Field(lt=2**32), MATHEMATICS] = 0
    init_from: Annotated[InitFrom | None, MATHEMATICS] = None
    train: Train = Field(default_factory=Train)
    allreduce: Allreduce = Field(default_factory=Allreduce)
    log: Log = Field(default_factory=Log)
    # pydantic's models already have a method of this name.
    validation: Validate = Field(default_factory=Validate, alias="validate")
    test: Test = Field(default_factory=Test)
    checkpoint: Checkpoint = Field(default_factory=Checkpoint)
    watchdog: Watchdog = Field(default_factory=Watchdog)
    resources: Resources = Field(default_factory=Resources)

    @model_validator(mode="after")
    def _command_is_no_task(self) -> Self:
        if self.command and self.task != SCRIPT:
            raise ValueError(f"command needs `task: {SCRIPT}`")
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
