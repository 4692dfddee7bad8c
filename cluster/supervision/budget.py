"""The time that resources.max_total_time caps: that of all a run's launches, on any back end.

Start-up counts, and so does a launch that never trained, since an allocation is charged for both.
"""

import math
import socket

from ringleader.cluster.run.folder import RunFolder
from ringleader.cluster.run.history import read_launch, read_launches
from ringleader.configs.errors import UsageError
from ringleader.configs.schema import Resources
from ringleader.configs.units import in_words

USED_UP = "resources.max_total_time is used up"


def seconds_spent(folder: RunFolder, without: str | None = None) -> float:
    return sum(launch.seconds for launch in read_launches(folder) if launch.id != without)


def seconds_left(folder: RunFolder, resources: Resources, without: str | None = None) -> float:
    cap = resources.max_total_time
    return math.inf if cap is None else cap - seconds_spent(folder, without)


def refuse_if_used_up(folder: RunFolder, resources: Resources, without: str | None = None) -> None:
    if seconds_left(folder, resources, without) <= 0:
        raise UsageError(
            f"this run has taken {in_words(seconds_spent(folder, without))}, which uses up "
            "resources.max_total_time; raise that to go on"
        )


def deadline(folder: RunFolder, resources: Resources, launch: str, started: float) -> float:
    """The `time.time()` at which a running launch uses up the budget, and stops with USED_UP.

    `started` is when the caller's process did. A run whose earlier launches left nothing is
    refused. They are read from the disk, so write any correction to run.json first.
    """
    if resources.max_total_time is None:
        return math.inf
    refuse_if_used_up(folder, resources, without=launch)
    left = seconds_left(folder, resources, without=launch)
    record = read_launch(folder, launch).record
    if record and record.host == socket.gethostname():
        started = min(started, record.started)
    return started + left
