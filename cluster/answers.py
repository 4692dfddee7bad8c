"""What the trainer answers to a request.

A question's answer is one marked line of JSON, among whatever else is printed. A job's ranks leave
theirs as a record in the job's folder.
"""

import json
from dataclasses import asdict, dataclass, field
from typing import Any, TypeVar

from ringleader.cluster.protocol import ANSWER_MARK
from ringleader.cluster.run.json_record import FORMAT, Record
from ringleader.cluster.run.records import GpuUse
from ringleader.configs.errors import ApiError, DataError, UsageError

AnswerT = TypeVar("AnswerT")

_REFUSALS = {"data": DataError, "api": ApiError, "usage": UsageError}  # the narrower ones first


@dataclass
class CheckAnswer:
    unchecked: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    examples: dict[str, int] = field(default_factory=dict)  # by split; empty if nothing was built
    parameters: int = 0
    steps: int | None = None
    for_gpus: bool | None = None  # Horovod's build, if it was tried


@dataclass
class ExportAnswer:
    step: int
    averaged: bool
    notes: list[str]
    custom: list[str] = field(default_factory=list)  # classes that loading a .keras file needs
    lambdas: bool = False
    inputs: dict[str, str] = field(default_factory=dict)  # of a SavedModel
    outputs: dict[str, str] = field(default_factory=dict)
    lone_input: bool = False


@dataclass
class PackAnswer:
    kind: str
    records: int
    classes: int
    shards: int
    sizes: list[tuple[str, str, int, int]]  # what, stored how, bytes before and after


class RankView(Record):
    host: str
    python: str
    versions: dict[str, str]
    threads: int
    gpu: str | None
    has_driver: bool
    visible_devices: str | None
    has_nccl: bool
    faults: list[str] = []  # of a convolution and of an XLA compile
    libraries: list[str] = []  # those of CUDA that it then had loaded


class Examination(Record):
    """What the ranks of `ringleader doctor` found. It is read at once, and is no part of a run."""

    ranks: list[RankView]
    library: str
    algorithm: str
    seconds: dict[int, float] = {}  # of one all-reduce, by its size in bytes


class RankTimes(Record):
    host: str
    step: float
    input: float
    compute: float | None = None  # the gradients; a script's step has no parts that could be timed
    exchange: float | None = None  # from there until the sums have arrived
    host_bytes: int  # peak resident memory
    device_bytes: int | None
    shares: bool  # its core or GPU with another rank
    processor: str | None = None
    gpu: GpuUse | None = None  # over the timed steps


class Measurement(Record):
    """What one job of a scaling study measured. Times are seconds for one step."""

    format: int = FORMAT
    batch_size: int  # global
    examples: int | None  # in an epoch
    device: str
    library: str
    threads: int
    xla: bool
    gradient_bytes: int | None  # as they travel
    messages: int | None
    ranks: list[RankTimes]
    all_reduce: dict[int, float]  # seconds, by the message's bytes
    steps: int | None = None  # that were timed
    versions: dict[str, str] = {}
    parameters: int | None = None  # trainable ones
    untimed_callbacks: list[str] = []  # a script's, of those that act at every step
    new_shapes: int = 0  # a script's timed steps that may have been compiled first


def as_line(answer: Any) -> str:
    """For an answer, or for the UsageError that takes its place."""
    if isinstance(answer, UsageError):
        name = next(name for name, error in _REFUSALS.items() if isinstance(answer, error))
        return ANSWER_MARK + json.dumps({"refusal": name, "message": str(answer)})
    return ANSWER_MARK + json.dumps(asdict(answer))


def find_answer(output: str, expected: type[AnswerT]) -> AnswerT | None:
    """A refusal is raised."""
    _, mark, rest = output.rpartition(ANSWER_MARK)
    if not mark:
        return None
    values = json.loads(rest.partition("\n")[0])
    if "refusal" in values:
        raise _REFUSALS[values["refusal"]](values["message"])
    return expected(**values)
