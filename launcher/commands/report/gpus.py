"""What the page shows of a run's GPUs."""

from dataclasses import dataclass
from typing import Any

from ringleader.cluster.run.records import GpuSummary
from ringleader.cluster.supervision.gpu_use import whose
from ringleader.launcher import gpu_text
from ringleader.launcher.commands.report.embedding import Sheet

_COLUMNS = ("GPU", "model", "utilisation", "peak memory", "mean power", "energy")


@dataclass(frozen=True)
class GpuSection:
    figures: dict[str, str]  # of all together
    energy: str | None
    warning: str | None
    table: Sheet
    count: int
    of_training: bool


def read_gpus(gpus: dict[str, Any]) -> GpuSection:
    """From that field of the status JSON."""
    summary, rows = GpuSummary.model_validate(gpus), []
    for gpu in summary.devices:
        rows.append(
            {
                "GPU": f"{whose(gpu.ranks)} on {gpu.host}",
                "model": gpu.name,
                "energy": gpu_text.energy(gpu.energy_joules) if gpu.energy_joules else None,
                **gpu_text.figures(gpu.model_dump()),
            }
        )
    columns = [name for name in _COLUMNS if any(row.get(name) for row in rows)]
    return GpuSection(
        gpu_text.figures(gpus),
        gpu_text.total_energy(gpus),
        gpus["warning"],
        Sheet(columns, [[row.get(name) for name in columns] for row in rows]),
        summary.count,
        all(gpu.of_training for gpu in summary.devices),
    )
