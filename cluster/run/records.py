"""The JSON records of a run folder, format 1. docs/run-folder.md describes them.

Within a format, a field may be added if it has a default. Anything else needs a new format
number and a migration.
"""

from enum import StrEnum
from typing import Any, Literal, Self

from pydantic import model_validator

from ringleader.cluster.protocol import Exit
from ringleader.cluster.run.json_record import FORMAT, Record

MANIFEST = "manifest.json"
TENSORS = "state.safetensors"

FailureKind = Literal[
    "config",
    "busy",
    "launch",
    "error",
    "data",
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

Library = Literal["MPI", "TensorFlow", "Horovod"]

# What a rank books its time to, once its attempt has begun.
WORK = ("compile", "training", "input", "scoring", "saving")


class Failure(Record):
    """Its kind is what code acts on; its cause is for people."""

    kind: FailureKind
    rank: int | None = None
    host: str | None = None
    step: int | None = None
    cause: str
    details: str = ""  # the traceback, the stack or the last lines of the log
    role: Role = "culprit"
    library: Library | None = None  # the one that the rank was starting
    rescue: str | None = None  # for people: what became of the steps since the last checkpoint

    @property
    def is_refusal(self) -> bool:
        """No work was done, so the launcher may clear a new folder away."""
        return self.kind in ("config", "busy")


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
    seconds: dict[str, float] = {}  # where rank 0's time went, as of the log's last row
    restored: float | None = None  # when it had its state, and the timesheet began
    timesheet: dict[str, float] = {}  # seconds by WORK, up to `step`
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


class Amendment(Record):
    step: int  # the last that was taken without it
    mathematics: dict[str, Any]  # the whole of it, from there on


class Module(Record):
    """One of the user's, as the task first imported it."""

    path: str
    sha256: str | None


class RunRecord(Record):
    format: int = FORMAT
    mathematics: dict[str, Any]  # with which it began
    amendments: list[Amendment] = []
    examples: dict[str, int] = {}  # by split
    task_sha256: str | None = None
    modules: dict[str, Module] = {}  # by name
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
    after_another: bool | None = None  # another failure was known by the time of this one
    step: int = 0
    timesheet: dict[str, float] = {}  # the rank's, in its last attempt
    links_down: list[str] = []
    unheard: list[int] = []  # whom it could not reach when it gave up; rank 0 calls them all


class GpuUse(Record):
    """One GPU's figures from NVML, over some span. What is not known is None."""

    uuid: str  # ranks that share a GPU have the same
    name: str | None = None
    utilization: float | None = None  # the share of the time in which a kernel ran, 0 to 1
    memory_bytes: int | None = None  # the most that was in use, by any process
    memory_total_bytes: int | None = None
    watts: float | None = None  # the mean


class GpuRecord(GpuUse):
    """One GPU in one launch."""

    host: str
    ranks: list[int]
    of_training: bool  # the utilisation is of training steps, and not of a program's whole life
    seconds: float = 0.0  # over which the utilisation is the mean
    energy_joules: float | None = None


class RankGpus(Record):
    """What a guard's monitor has seen so far. A user's program may use several GPUs."""

    size: int  # the launch's ranks
    energy_complete: bool = False  # it was read up to the rank's end
    gpus: list[GpuRecord]


class GpuSummary(Record):
    """A launch's GPUs, each counted once."""

    count: int
    idle: int = 0
    utilization: float | None = None
    memory_bytes: int | None = None  # of the fullest
    memory_total_bytes: int | None = None
    energy_joules: float | None = None
    energy_complete: bool = False  # or else the launch used more than that
    devices: list[GpuRecord] = []  # all of a few, or the least busy of many


class JobRecord(Record):
    """One `run` or `submit`."""

    id: str
    backend: str
    created: float
    directory: str
    ranks: int
    host: str
    pid: int | None = None  # the launcher's
    pid_started: float | None = None
    hosts: dict[str, int] = {}  # slots by host, for ranks started over ssh
    slurm_job_ids: list[str] = []
    slurm_cluster: str | None = None  # empty for the one that it was submitted on; None if unknown
    uid: int | None = None  # of the Slurm jobs' owner
    config_sha256: str | None = None
    options: dict[str, Any] = {}  # whatever else `resume` must repeat
    git_commit: str | None = None
    after: list[str] = []  # the run folders that must finish before it starts
    after_any: bool = False  # it is enough that they have ended
    waited_for: list[str] = []  # the Slurm jobs that have ended by the time that it starts


class SchedulerEvent(StrEnum):
    """Why a scheduler ends a launch. The values are stored."""

    CANCELLED = "cancelled"
    PREEMPTED = "pre-empted"
    REQUEUED = "pre-empted or requeued"
    TIME_LIMIT = "time limit"
    NODE_FAILED = "a node failed"


class LaunchRecord(Record):
    """One start of the ranks, as the launcher saw it."""

    id: str
    host: str | None = None  # whose clock `started` and `ended` are by
    started: float
    ended: float | None = None
    prepared: float = 0.0  # the seconds that a local launcher took before `started`
    queued: float | None = None  # seconds that a scheduler had it wait, if that is known
    allocated: float | None = None  # `started`, by the scheduler's clock
    output: str = ""  # the last lines that mpirun or srun printed
    note: str | None = None  # for people: why it was ended, and why it was not continued
    event: SchedulerEvent | None = None

    @model_validator(mode="after")
    def _event_of_older_record(self) -> Self:
        """Release 0.1.0 stored the event only as the start of the note."""
        if self.note and "event" not in self.model_fields_set:
            stored = self.note.partition("; ")[0]
            self.event = next((event for event in SchedulerEvent if event == stored), None)
        return self


class LaunchSummary(Record):
    """What the guards' records of an ended launch come to, so that they are read only once."""

    exit: Exit
    stop_reason: str | None = None
    failure: Failure | None = None
    ranks: int | None = None
    hosts: list[str] = []  # each once
    started: float
    seconds: float
    step: int = 0  # the furthest that any rank got
    timesheet: dict[str, float] = {}  # that rank's
    gpus: GpuSummary | None = None
