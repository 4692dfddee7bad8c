"""What the records of the ranks' GPUs come to, for a launch and for a run."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from ringleader.cluster.run.folder import RunFolder
from ringleader.cluster.run.history import Launch
from ringleader.cluster.run.records import GpuRecord, GpuSummary, RankGpus
from ringleader.configs.units import in_words

IDLE_UTILIZATION = 0.2
# Before a GPU is called idle. A program's start-up cannot be told from its training.
TRAINING_SECONDS, PROGRAM_SECONDS = 60.0, 600.0
_LISTED = 8


def gpu_status(folder: RunFolder, launches: Sequence[Launch]) -> dict[str, Any] | None:
    """The energy is that of all launches, and the rest is of the last that recorded a GPU."""
    found, complete = [], True
    for launch in launches:
        if summary := launch.summary.gpus if launch.summary else summarise_gpus(folder, launch.id):
            found.append(summary)
            complete &= summary.energy_complete
        elif launch.attempt and launch.attempt.device == "gpu":
            complete = False
    if not found:
        return None
    return found[-1].model_dump() | {
        "energy_joules": round(sum(x.energy_joules or 0 for x in found), 3) or None,
        "energy_complete": complete,
        "warning": idle_warning(found[-1]),
    }


def summarise_gpus(folder: RunFolder, launch: str) -> GpuSummary | None:
    records = list(_rank_records(folder, launch))
    if not (gpus := _each_once(records)):
        return None
    weights = [(x.utilization, x.seconds) for x in gpus if x.utilization is not None]
    seconds = sum(weight for _, weight in weights)
    fullest = max(gpus, key=lambda x: x.memory_bytes or 0)
    whole = len(records) == records[0].size and all(x.energy_complete for x in records)
    return GpuSummary(
        count=len(gpus),
        idle=sum(map(_is_idle, gpus)),
        utilization=round(sum(x * y for x, y in weights) / seconds, 4) if seconds else None,
        memory_bytes=fullest.memory_bytes,
        memory_total_bytes=fullest.memory_total_bytes,
        energy_joules=round(sum(x.energy_joules or 0 for x in gpus), 3) or None,
        energy_complete=whole and all(x.energy_joules for x in gpus),
        devices=sorted(sorted(gpus, key=_least_busy_first)[:_LISTED], key=lambda x: x.ranks),
    )


def can_be_judged(gpu: GpuRecord) -> bool:
    return gpu.seconds >= (TRAINING_SECONDS if gpu.of_training else PROGRAM_SECONDS)


def idle_warning(summary: GpuSummary) -> str | None:
    if not summary.idle:
        return None
    gpu = min(summary.devices, key=_least_busy_first)
    span = in_words(round(gpu.seconds)) + " of training" * gpu.of_training
    others = f"; {summary.idle} of the {summary.count} GPUs idle" * (summary.idle > 1)
    return (
        f"the GPU of {whose(gpu.ranks)} on {gpu.host} ({gpu.uuid}) is mostly idle: its "
        f"utilisation is {gpu.utilization:.0%} over {span}{others}. The usual causes are slow "
        "input, too few CPU cores (resources.cpus_per_rank), too small a batch for each GPU, "
        "and operations that run on the CPU"
    )


def whose(ranks: Sequence[int]) -> str:
    return f"rank{'s' * (len(ranks) > 1)} {', '.join(map(str, ranks))}"


def _is_idle(gpu: GpuRecord) -> bool:
    return can_be_judged(gpu) and gpu.utilization is not None and gpu.utilization < IDLE_UTILIZATION


def _least_busy_first(gpu: GpuRecord) -> tuple[bool, bool, float]:
    return not _is_idle(gpu), gpu.utilization is None, gpu.utilization or 0.0


def _rank_records(folder: RunFolder, launch: str) -> Iterator[RankGpus]:
    place = folder.gpu_record(launch, 0).parent
    with suppress(OSError):
        for name in os.listdir(place):
            if name.startswith("rank-") and (record := RankGpus.read_if_whole(place / name)):
                yield record


def _each_once(records: list[RankGpus]) -> list[GpuRecord]:
    """Ranks that share a GPU have all read the same meters, some for longer than others."""
    views = defaultdict(list)
    for gpu in (gpu for record in records for gpu in record.gpus):
        views[gpu.uuid].append(gpu)
    gpus = []
    for same in views.values():
        gpu = max(same, key=lambda x: (x.energy_joules or 0, x.seconds))
        gpu.ranks = sorted(rank for x in same for rank in x.ranks)
        gpus.append(gpu)
    return sorted(gpus, key=lambda x: (x.ranks, x.uuid))
