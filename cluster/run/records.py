"""The JSON records of a run folder, format 1. docs/run-folder.md describes them.

Within a format, a field may be added if it has a default. Anything else needs a new format
number and a migration.
"""

import json
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict

from ringleader.cluster.protocol import Exit
from ringleader.cluster.run.folder import write_atomically
from ringleader.configs.errors import UsageError

FORMAT = 1
MANIFEST = "manifest.json"
TENSORS = "state.safetensors"


class DamagedRecord(UsageError):
    """A record that is not what its writer left."""


class Record(BaseModel):
    # JSON has no NaN, and a score may be one.
    model_config = ConfigDict(defer_build=True, ser_json_inf_nan="strings")

    @classmethod
    def read(cls, path: Path) -> Self | None:
        """The record, or None if there is none."""
        try:
            data = json.loads(path.read_bytes())
            if isinstance(data, dict) and int(data.get("format", FORMAT)) > FORMAT:
                raise UsageError(
                    f"{path} has format {data['format']}, and this Ringleader reads formats up to "
                    f"{FORMAT}; upgrade Ringleader"
                )
            return cls.model_validate(data)
        except (FileNotFoundError, NotADirectoryError):
            return None
        except (ValueError, TypeError) as error:
            raise DamagedRecord(f"{path} is damaged: {str(error).splitlines()[0]}") from None

    def write(self, path: Path) -> None:
        write_atomically(path, self.model_dump_json(indent=1) + "\n")


class Best(Record):
    metric: str
    value: float
    step: int
    path: str


class AttemptRecord(Record):
    """One launch that came to own the run."""

    launch: str
    started: float
    updated: float
    first_step: int = 0
    step: int = 0
    saved_step: int = 0
    exit: Exit | None = None  # set once the last save is on the disk
    stop_reason: str | None = None
    examples_per_second: float | None = None
    seconds: dict[str, float] = {}  # where rank 0's time went
    world_size: int
    hosts: list[str]  # by rank
    threads: int
    device: str = "cpu"
    xla: bool = False
    tf32: bool | None = None
    allreduce: dict[str, Any] = {}
    versions: dict[str, str] = {}
    directory: str
    slurm_job_id: str | None = None


class RunRecord(Record):
    format: int = FORMAT
    mathematics: dict[str, Any]
    examples: dict[str, int] = {}  # by split
    task_sha256: str | None = None
    best: Best | None = None
    attempts: list[AttemptRecord] = []


class Manifest(Record):
    format: int = FORMAT
    step: int
    position: int  # examples trained on: all there is to know about the data
    elapsed: float
    scores: dict[str, float] = {}  # from the validation at this step, if there was one
    permanent: bool = False
    values: dict[str, Any] = {}  # the state that is not a tensor
    checksums: dict[str, str] = {}  # SHA-256 by file name
    weights_sha256: str = ""
    manifest_sha256: str = ""  # of the other fields


FailureKind = Literal[
    "config",
    "busy",
    "launch",
    "error",
    "exit",
    "non_finite",
    "drift",
    "storage",
    "out_of_memory",
    "crash",
    "killed",
    "hang",
    "network",
    "lost",
]


# A culprit has proof against it, a suspect stood still without waiting for anyone, and a victim
# was waiting for others or was brought down by them.
Role = Literal["culprit", "suspect", "victim"]


class Failure(Record):
    kind: FailureKind
    rank: int | None = None
    host: str | None = None
    step: int | None = None
    cause: str
    details: str = ""  # the traceback, the stack or the last lines of the log
    role: Role = "culprit"


class RankRecord(Record):
    """What one guard saw. It moves from logs/ to failures/ when it holds a failure."""

    rank: int
    size: int
    host: str
    pid: int
    guard_pid: int
    started: float
    command: bool = False  # the rank is a user's own program
    terminated: float | None = None  # when SIGTERM came, which SIGKILL may soon follow
    ended: float | None = None
    exit: Exit | None = None
    stop_reason: str | None = None  # why it was asked to stop, if it was
    failure: Failure | None = None
    links_down: list[str] = []
    unheard: list[int] = []  # whom it could not reach when it gave up; rank 0 calls them all


class JobRecord(Record):
    """One `run` or `submit`."""

    id: str
    backend: Literal["local", "slurm"]
    created: float
    directory: str
    ranks: int
    host: str
    pid: int | None = None  # the launcher's
    pid_started: float | None = None
    hosts: dict[str, int] = {}  # slots by host, for ranks started over ssh
    slurm_job_ids: list[str] = []
    options: dict[str, Any] = {}  # whatever else `resume` must repeat
    git_commit: str | None = None


class LaunchRecord(Record):
    """One start of the ranks, as the launcher saw it."""

    id: str
    started: float
    ended: float | None = None
    output: str = ""  # the last lines that mpirun or srun printed
    note: str | None = None  # why the scheduler ended it, or why it was not continued
