"""What the ranks of `ringleader doctor` found. It is read at once, and is no part of a run."""

from pathlib import Path

from ringleader.cluster.run.folder import RunFolder
from ringleader.cluster.run.records import Record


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
    ranks: list[RankView]
    library: str
    algorithm: str
    seconds: dict[int, float] = {}  # of one all-reduce, by its size in bytes

    @staticmethod
    def path(folder: RunFolder) -> Path:
        return folder.path / "examination.json"
