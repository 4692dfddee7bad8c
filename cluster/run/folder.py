"""Every path in a run folder."""

import os
import re
import shutil
import time
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from ringleader.cluster.files import unused
from ringleader.configs.errors import UsageError

# In the name of whatever is being written in a folder of the user's, until it is whole.
UNFINISHED = ".ringleader-partial"
_CHECKPOINT = re.compile(r"step-([0-9]{9}|[1-9][0-9]{9,})")


def steps_among(names: Iterable[str]) -> list[int]:
    """Those of the names that are checkpoints'."""
    return [int(match[1]) for match in map(_CHECKPOINT.fullmatch, names) if match]


@dataclass(frozen=True)
class _Inside:
    """An attribute that is a fixed place in the run folder."""

    name: str

    def __get__(self, folder: "RunFolder", owner: type) -> Path:
        return folder.path / self.name


@dataclass(frozen=True)
class RunFolder:
    path: Path

    config = _Inside("config.yaml")
    record = _Inside("run.json")
    model = _Inside("model.txt")
    examination = _Inside("examination.json")
    measurement = _Inside("measurement.json")
    batch_script = _Inside("job.sbatch")
    lease = _Inside("lease")
    tolerated = _Inside("tolerated.csv")
    checkpoints = _Inside("checkpoints")
    metrics = _Inside("metrics")
    tensorboard = _Inside("tensorboard")
    profile = _Inside("tensorboard/profile")
    pictures = _Inside("pictures")
    evaluations = _Inside("evaluations")
    exports = _Inside("exports")
    jobs = _Inside("jobs")
    order = _Inside("jobs/order")  # jobs and launches, as they began
    followers = _Inside("jobs/followers")  # a file for each run submitted --after this one
    code = _Inside("code")
    set_aside = _Inside("set-aside")
    failures = _Inside("failures")
    logs = _Inside("logs")
    launches = _Inside("logs/launches")
    xla = _Inside("logs/xla")  # compiled code, which ranks other than 0 write too
    slurm_log = _Inside("logs/slurm.log")  # the batch script's own output

    @classmethod
    def at(cls, path: str | Path) -> "RunFolder":
        return cls(Path(os.path.abspath(path)))

    @classmethod
    def existing(cls, path: str | Path) -> "RunFolder":
        folder = cls.at(path)
        if not folder.is_run():
            raise UsageError(f"{path} is not a run folder; `ringleader runs` lists them")
        return folder

    def is_run(self) -> bool:
        # failures/ is there first, but git and object stores drop it while it is empty.
        return self.record.is_file() or (
            self.config.is_file() and (self.failures.is_dir() or bool(self.job_records()))
        )

    def create(self) -> None:
        try:
            for path in (self.failures, self.logs):
                path.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise UsageError(f"cannot make the run folder {self.path}: {error.strerror}") from None

    def fit(self, number: int) -> "RunFolder":
        """Where a script's first, second or later `fit` is kept."""
        return self if number == 1 else RunFolder(self.path / f"fit-{number}")

    def checkpoint(self, step: int) -> Path:
        return self.checkpoints / f"step-{step:09}"

    def checkpoint_steps(self) -> list[int]:
        names = os.listdir(self.checkpoints) if self.checkpoints.is_dir() else []
        return sorted(steps_among(names))

    def table(self, split: str) -> Path:
        return self.metrics / f"{split}.csv"

    def event_files(self, split: str) -> list[Path]:
        """Those that Ringleader wrote. A script's TensorBoard callback may write beside them."""
        return sorted((self.tensorboard / split).glob("events.out.tfevents.*.ringleader"))

    def new_event_file(self, split: str) -> Path:
        """TensorBoard reads them by name, so it comes last whatever this host's clock says."""
        stamps = [path.name.split(".")[3] for path in self.event_files(split)]
        stamp = max([int(time.time()), *(int(x) + 1 for x in stamps if x.isdecimal())])
        name = f"events.out.tfevents.{stamp}.{len(stamps):04}"
        return self.tensorboard / split / f"{name}.ringleader"

    def picture(self, step: int, name: str) -> Path:
        return self.pictures / f"step-{step:09}" / f"{name}.png"

    def text(self, step: int, name: str) -> Path:
        """A task's texts lie beside its pictures."""
        return self.picture(step, name).with_suffix(".txt")

    def new_timeline(self, step: int) -> Path:
        """TensorFlow's trace of the same steps lies beside it."""
        return unused(self.profile / f"horovod-timeline-{step:09}", ".json")

    def starter_errors(self, launch: str) -> Path:
        """srun's standard error, until the launch record has it."""
        return self.logs / f"{launch}.err"

    def job_end(self, job: str) -> Path:
        """A job's word that it will not continue."""
        return self.jobs / f"{job}.end"

    def log(self, rank: int) -> Path:
        return self.logs / f"rank-{rank}.log"

    def rank_record(self, launch: str, rank: int) -> Path:
        return self.launches / launch / f"rank-{rank}.json"

    def gpu_record(self, launch: str, rank: int) -> Path:
        return self.launches / launch / "gpus" / f"rank-{rank}.json"

    def failure_record(self, launch: str, rank: int) -> Path:
        return self.failures / f"{launch}.rank-{rank}.json"

    def failure_records(self, launch: str) -> list[Path]:
        return self._failures(f"{launch}.rank-", ".json")

    def rescue(self, launch: str) -> "RunFolder":
        """Where a rank other than 0 leaves checkpoints, for the next rank 0 to adopt."""
        return RunFolder(self.failures / f"{launch}.rescue")

    def rescues(self) -> list["RunFolder"]:
        return [RunFolder(path) for path in self._failures("", ".rescue") if path.is_dir()]

    def rescue_board(self, launch: str) -> Path:
        return self.launches / launch / "rescue"

    def master_address(self, launch: str) -> Path:
        """Where a program's rank 0 will listen, for the other ranks to read."""
        return self.launches / launch / "master-address"

    def job_record(self, job: str) -> Path:
        return self.jobs / f"{job}.job.json"

    def job_records(self) -> list[Path]:
        return list(self.jobs.glob("*.job.json"))

    def job_config(self, job: str) -> Path:
        """The config as it was when the job was made, whatever happens to the user's file."""
        return self.jobs / f"{job}.yaml"

    def launch_record(self, launch: str) -> Path:
        return self.jobs / f"{launch}.launch.json"

    def launch_summary(self, launch: str) -> Path:
        return self.jobs / f"{launch}.summary.json"

    def stop_request(self, job: str) -> Path:
        """Asks a job to save and end for good. It holds the reason."""
        return self.jobs / f"{job}.stop"

    def yield_request(self, launch: str) -> Path:
        """Asks a launch to save and end, so that it can be continued. It holds the reason."""
        return self.jobs / f"{launch}.yield"

    def new_set_aside(self, reason: str) -> Path:
        """A new folder for what a run no longer uses but must not lose."""
        path = unused(self.set_aside / f"{time.strftime('%Y%m%d-%H%M%S')}-{reason}")
        path.mkdir(parents=True)
        return path

    def move_aside(self, path: Path, reason: str) -> Path:
        """Returns where the file is now."""
        return Path(shutil.move(path, self.new_set_aside(reason) / path.name))

    def _failures(self, start: str, end: str) -> list[Path]:
        try:
            with os.scandir(self.failures) as entries:  # a glob would hold them all in memory
                names = [
                    x.name for x in entries if x.name.startswith(start) and x.name.endswith(end)
                ]
        except (FileNotFoundError, NotADirectoryError):
            return []
        return [self.failures / name for name in sorted(names)]
