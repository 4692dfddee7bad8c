"""A scaling study as the evidence that a computing centre asks for, from its scaling.json.

The checks follow what CSC requires for its large partitions (csc-user-guide,
docs/accounts/how-to-access-roihu-large-partition.md).
"""

from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import Any

from pydantic import ConfigDict

from ringleader.cluster.run.json_record import DamagedRecord, Record
from ringleader.configs.units import counted
from ringleader.launcher.commands.report import spelling
from ringleader.launcher.commands.report.embedding import data_url
from ringleader.launcher.commands.scale.efficiency import DEFAULT_EFFICIENCY, percent
from ringleader.launcher.commands.scale.evidence import Script, Setup, TimedJob
from ringleader.launcher.commands.scale.presentation import (
    findings,
    plot,
    tables,
    target,
    target_plot,
    words,
)
from ringleader.launcher.commands.scale.presentation.tables import Table
from ringleader.launcher.commands.scale.results import Results
from ringleader.launcher.summary import span

_NODE_COUNTS = 3


class _Saved(Record):
    """scaling.json, with defaults for what release 0.1.0 did not write."""

    model_config = ConfigDict(extra="allow")

    name: str
    min_efficiency: float = DEFAULT_EFFICIENCY
    setup: Setup = Setup()
    jobs: list[TimedJob] = []
    script: Script | None = None
    target: dict[str, Any] | None = None


@dataclass(frozen=True)
class Check:
    what: str
    met: bool | None  # None if the study does not tell
    detail: str


@dataclass(frozen=True)
class StudyPage:
    title: str
    found: Results
    summary: list[str]
    checks: list[Check]
    tables: dict[str, Table]
    target_tables: list[Table]
    plots: dict[str, str]
    gpu_remarks: list[str]


def is_study(folder: Path) -> bool:
    return (folder / "scaling.json").is_file()


def read_study(folder: Path, efficiency: float | None) -> StudyPage:
    saved = _Saved.read(path := folder / "scaling.json")
    assert saved is not None
    saved.min_efficiency = efficiency or saved.min_efficiency
    try:
        return _page(saved)
    except (LookupError, TypeError) as error:
        raise DamagedRecord(
            f"{path} is damaged ({error!r}); the study's `ringleader scale` command writes it again"
        ) from None


def _page(saved: _Saved) -> StudyPage:
    found = saved.model_dump()
    measured = found | {"projection": None}  # a model is no evidence
    rows = {"speed": (plot.speed, measured), "step": (plot.step, found)}
    rows |= {"target": (target_plot.draw, found)} if saved.target else {}
    checks = [_node_counts(found), _efficiency(found), _slurm(saved.jobs), _length(saved.jobs)]
    return StudyPage(
        words.title(found),
        found,
        findings.findings(found),
        [*checks, *[_utilisation(found)] * (found["device"] == "gpu")],
        {
            "speed": tables.speed(measured),
            "jobs": _jobs(saved.jobs),
            "gpus": tables.gpus(found),
            "step": tables.step(found),
        },
        target.tables(found) if saved.target else [],
        {name: data_url("png", plot.strip(*row)) for name, row in rows.items()},
        findings.gpu_remarks(found),
    )


def _jobs(jobs: list[TimedJob]) -> Table:
    head = ["ranks", "nodes", "repeat", "Slurm job", "started", "wall time", "timed steps"]
    rows = [
        [
            *map(spelling.number, (job.ranks, job.nodes, job.repeat, job.slurm_job_id)),
            spelling.when(job.started) if job.started else "",
            "not recorded" if job.wall_seconds is None else span(job.wall_seconds),
            f"{job.steps:,} in {span(job.timed_seconds)}",
            tables.number(job.examples_per_second),
        ]
        for job in jobs
    ]
    return tables.without_empty_columns([[*head, "examples/s"], *rows]) if rows else []


def _node_counts(found: Results) -> Check:
    counts = sorted({point["nodes"] for point in found["points"]})
    enough = len(counts) >= _NODE_COUNTS
    detail = f"Measured on {words.listed(counts, 'node')}"
    detail += "." if enough else ", which is fewer than three node counts."
    return Check("At least three node counts", enough, detail)


def _efficiency(found: Results) -> Check:
    points, minimum = found["points"], found["min_efficiency"]
    what = f"Parallel efficiency of {words.minimum(found)} or more"
    if not (larger := findings.comparable(points)[1:]):
        return Check(what, None, "No two counts without oversubscription can be compared.")
    worst = min(larger, key=lambda point: point["efficiency"])
    detail = (
        f"The lowest is {percent(worst['efficiency'], minimum)}, with "
        f"{counted(worst['ranks'], words.unit(found))} on {counted(worst['nodes'], 'node')}."
    )
    good = list(takewhile(lambda point: point["efficiency"] >= minimum, larger))
    if good and good != larger:
        detail += f" The minimum is met up to {counted(good[-1]['ranks'], words.unit(found))}."
    if good == larger and len(larger) < len(points) - 1:
        return Check(what, None, f"{detail} The oversubscribed counts prove nothing.")
    return Check(what, good == larger, detail)


def _slurm(jobs: list[TimedJob]) -> Check:
    what, queued = "Run as Slurm batch jobs", sum(bool(job.slurm_job_id) for job in jobs)
    if not jobs:
        return Check(what, None, "The jobs were not recorded.")
    if queued == len(jobs):
        return Check(what, True, "The wall times list their ids.")
    return Check(what, False, "Not every job was submitted to Slurm by itself, as --submit does.")


def _length(jobs: list[TimedJob]) -> Check:
    what = "Start-up does not dominate"
    if not jobs or not all(job.wall_seconds for job in jobs):
        return Check(what, None, "Not all wall times were recorded.")
    least = min(job.timed_seconds / job.wall_seconds for job in jobs if job.wall_seconds)
    if least >= 0.5:
        return Check(what, True, f"The timed steps take at least {least:.0%} of each job.")
    return Check(what, False, f"The timed steps take only {least:.0%} of a job; raise --steps.")


def _utilisation(found: Results) -> Check:
    what, shares = "GPU utilisation shown", [p.get("gpu_utilization") for p in found["points"]]
    if None in shares:
        return Check(what, False, "It was not recorded at every count.")
    ends = dict.fromkeys(f"{end(shares):.0%}" for end in (min, max))
    return Check(what, True, f"The mean over the GPUs is {' to '.join(ends)}.")
