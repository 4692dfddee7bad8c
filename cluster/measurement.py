"""What the ranks of one job of a scaling study measured. Times are seconds for one step."""

from pathlib import Path

from ringleader.cluster.run.folder import RunFolder
from ringleader.cluster.run.records import FORMAT, Record


class RankTimes(Record):
    host: str
    step: float
    input: float
    compute: float  # the gradients
    exchange: float  # from there until the sums have arrived
    host_bytes: int  # peak resident memory
    device_bytes: int | None
    shares: bool  # its core or GPU with another rank


class Measurement(Record):
    format: int = FORMAT
    batch_size: int
    examples: int  # in an epoch
    device: str
    library: str
    threads: int
    xla: bool
    gradient_bytes: int  # as they travel
    messages: int
    ranks: list[RankTimes]
    all_reduce: dict[int, float]  # seconds, by the message's bytes

    @staticmethod
    def path(folder: RunFolder) -> Path:
        return folder.path / "measurement.json"
