"""What the launcher may ask of `python -m ringleader.trainer`, and how that is spelt.

A request's fields are its options. A queued batch script meets whatever Ringleader is installed
when it starts, so a field may be added if it has a default; any other change needs a new PROTOCOL.
"""

import argparse
import json
from collections.abc import Sequence
from dataclasses import MISSING, dataclass, fields
from enum import StrEnum, auto
from pathlib import Path
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar, get_args, get_origin

from ringleader.cluster.answers import CheckAnswer, ExportAnswer, PackAnswer
from ringleader.configs.errors import UsageError

ENTRY = "ringleader.trainer"
PROTOCOL = 1

AnswerT = TypeVar("AnswerT")


class Kind(StrEnum):
    TRAIN = auto()
    COMMAND = auto()
    EVALUATE = auto()
    PREDICT = auto()
    MEASURE = auto()
    MEASURE_SCRIPT = auto()
    EXAMINE = auto()
    CHECK = auto()
    PARAMS = auto()
    EXPORT = auto()
    PACK = auto()


# The batch scripts of release 0.1 name their work by the module that they run.
RELEASED_MODULES = {
    ENTRY: Kind.TRAIN,
    f"{ENTRY}.modes.command": Kind.COMMAND,
    f"{ENTRY}.modes.score": Kind.EVALUATE,
    f"{ENTRY}.modes.predict": Kind.PREDICT,
    f"{ENTRY}.modes.measure": Kind.MEASURE,
    f"{ENTRY}.modes.doctor": Kind.EXAMINE,
}


@dataclass(frozen=True)
class TrainerRequest:
    kind: ClassVar[Kind]

    def arguments(self) -> list[str]:
        words = [f"--protocol={PROTOCOL}", f"--request={self.kind}"]
        for name, value in vars(self).items():
            for item in value if isinstance(value, tuple | list) else [value]:
                if item is True:
                    words.append(_flag(name))
                elif item is not None and item is not False:
                    text = json.dumps(item) if isinstance(item, tuple) else item
                    words.append(f"{_flag(name)}={text}")
        return words


class RankRequest(TrainerRequest):
    """Work for a job's ranks. Its arguments follow `CONFIG [key=value ...] --run-dir FOLDER`."""


class Question(TrainerRequest, Generic[AnswerT]):
    """For one process, without MPI or a guard. Its arguments are the whole command line."""

    answer: type[AnswerT]


@dataclass(frozen=True)
class TrainRequest(RankRequest):
    kind = Kind.TRAIN
    pause_after: str | None = None  # a duration: stop at the first validation from there on
    amend_at: int | None = None  # the step from which the config amends the run


@dataclass(frozen=True)
class CommandRequest(RankRequest):
    """The config's own command. A batch script adds the options for a site's environment."""

    kind = Kind.COMMAND
    site_python: str | None = None
    site_prefix: tuple[str, ...] = ()  # the words that enter its container


@dataclass(frozen=True)
class EvaluateRequest(RankRequest):
    kind = Kind.EVALUATE
    run: Path  # only read; the job has a folder of its own
    split: str
    checkpoint: str = "latest"
    every: int | None = None
    watch: bool = False
    per_example: bool = False


@dataclass(frozen=True)
class PredictRequest(RankRequest):
    kind = Kind.PREDICT
    run: Path
    split: str
    checkpoint: str = "latest"
    out: Path | None = None


@dataclass(frozen=True)
class MeasureRequest(RankRequest):
    """Time training steps and all-reduces, for a scaling study."""

    kind = Kind.MEASURE
    warmup: int
    steps: int


@dataclass(frozen=True)
class MeasureScriptRequest(CommandRequest, MeasureRequest):
    """The same for the first `fit` of the config's command."""

    kind = Kind.MEASURE_SCRIPT


@dataclass(frozen=True)
class ExamineRequest(RankRequest):
    """Start as training does, and tell the doctor what was found."""

    kind = Kind.EXAMINE


@dataclass(frozen=True)
class CheckQuestion(Question[CheckAnswer]):
    """Does the task import, build, read its data and give gradients?"""

    kind, answer = Kind.CHECK, CheckAnswer
    source: tuple[str, ...]  # the config and its overrides
    ranks: int
    run: Path | None = None  # with a checkpoint there, init_from will not be read
    horovod: bool = False  # try that too
    partial: bool = False  # the job will have variables, files or packages that are missing here
    unfinished: tuple[Path, ...] = ()  # runs that the job waits for; nothing in them is read


@dataclass(frozen=True)
class ParamsQuestion(Question[CheckAnswer]):
    """Do the tasks of many configs import, and accept their params?"""

    kind, answer = Kind.PARAMS, CheckAnswer
    sources: tuple[tuple[str, ...], ...]
    partial: bool = False


@dataclass(frozen=True)
class ExportQuestion(Question[ExportAnswer]):
    kind, answer = Kind.EXPORT, ExportAnswer
    source: tuple[str, ...]
    run: Path
    checkpoint: str
    out: Path
    split: str | None = None
    model: str | None = None


@dataclass(frozen=True)
class PackQuestion(Question[PackAnswer]):
    kind, answer = Kind.PACK, PackAnswer
    source: Path
    target: Path
    parent: int  # the process with which the packing ends
    quality: int
    shard_bytes: int
    labels: bool = False
    short_side: int | None = None
    lossless: tuple[str, ...] = ()
    bgr: tuple[str, ...] = ()


_RANK_REQUESTS = [*RankRequest.__subclasses__(), *CommandRequest.__subclasses__()]
REQUESTS = {request.kind: request for request in (*_RANK_REQUESTS, *Question.__subclasses__())}


class Invocation(NamedTuple):
    request: TrainerRequest
    config: str
    overrides: list[str]
    run_dir: str | None


def parse(words: Sequence[str]) -> Invocation:
    """Without a request, the words ask for training."""
    head = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    head.add_argument("--protocol", type=int, default=PROTOCOL)
    head.add_argument("--request", default=Kind.TRAIN)
    known, rest = head.parse_known_args(words)
    if known.protocol > PROTOCOL or known.request not in REQUESTS:
        raise UsageError(
            f"the Ringleader in {Path(__file__).parents[1]} speaks protocols up to {PROTOCOL}, "
            f"and cannot {known.request} by protocol {known.protocol}; upgrade it to the version "
            "that started this job"
        )
    request = REQUESTS[known.request]
    parser = argparse.ArgumentParser(
        prog=f"python -m {ENTRY}",
        description="Train as one of the ranks that mpirun or srun starts.",
    )
    if issubclass(request, RankRequest):
        parser.add_argument("config", help="a YAML file, or the name of a shipped config")
        parser.add_argument("overrides", nargs="*", metavar="key=value")
        parser.add_argument("--run-dir", help="the run folder (default: runs/<name>-<hash>)")
    for option in fields(request):
        required, how = option.default is MISSING, _reading(option.type)
        parser.add_argument(_flag(option.name), required=required, default=argparse.SUPPRESS, **how)
    given = vars(parser.parse_intermixed_args(rest))
    place = given.pop("config", ""), given.pop("overrides", []), given.pop("run_dir", None)
    values = {name: tuple(x) if isinstance(x, list) else x for name, x in given.items()}
    return Invocation(request(**values), *place)


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def _reading(hint: Any) -> dict[str, Any]:
    """How argparse reads a bool, a `T`, a `T | None` or a `tuple[T, ...]`."""
    if hint is bool:
        return {"action": "store_true"}
    item = (get_args(hint) or [hint])[0]
    return {
        "action": "append" if get_origin(hint) is tuple else "store",
        "type": (lambda text: tuple(json.loads(text))) if get_origin(item) else item,
    }
