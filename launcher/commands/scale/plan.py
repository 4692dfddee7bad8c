"""The jobs of a scaling study, and the folder that lets it be continued."""

import math
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from ringleader.cluster.answers import Measurement
from ringleader.cluster.hosts import distribute
from ringleader.cluster.placement import RankResources, place
from ringleader.cluster.requests import MeasureRequest, MeasureScriptRequest
from ringleader.cluster.run.folder import RunFolder
from ringleader.cluster.run.json_record import FORMAT, Record
from ringleader.cluster.run.ownership import in_the_way, refuse_unless_ours
from ringleader.configs.errors import UsageError
from ringleader.configs.identity import difference, mathematics
from ringleader.configs.loader import Loaded, load
from ringleader.launcher.api.control import is_active
from ringleader.launcher.api.preparation import set_aside
from ringleader.launcher.backends.registry import scheduler_for
from ringleader.launcher.commands.scale import scripts
from ringleader.launcher.commands.scale.scripts import Mode
from ringleader.launcher.jobs.job import Job
from ringleader.launcher.starters.choice import listed_hosts
from ringleader.launcher.target import Target

__all__ = ["Mode", "Study", "Terms", "Trial", "parse_sizes"]

MAX_SIZES = 64
MAX_RANKS = 1 << 16
_JOB_TIME = "00:15:00"


class Terms(Record):
    """study.json: what must stay the same for measurements to be compared."""

    format: int = FORMAT
    terms: dict[str, Any]


@dataclass(frozen=True)
class Trial:
    ranks: int
    repeat: int
    job: Job
    target: Target

    @property
    def measurement(self) -> Measurement | None:
        return Measurement.read(self.job.folder.measurement)


def parse_sizes(text: str) -> list[int]:
    words = [word.strip() for word in text.split(",")]
    if not all(word.isdecimal() and len(word) < 9 and 0 < int(word) <= MAX_RANKS for word in words):
        raise UsageError(f"--ranks takes counts from 1 to {MAX_RANKS:,}, such as 1,2,4,8")
    if len(words) > MAX_SIZES:
        raise UsageError(f"--ranks takes at most {MAX_SIZES} counts")
    return sorted(set(map(int, words)))


@dataclass(frozen=True)
class Study:
    loaded: Loaded
    source: tuple[str, ...]
    target: Target
    sizes: Sequence[int]
    asked_mode: Mode | None
    warmup: int
    steps: int
    repeats: int
    out: Path | None

    @property
    def of_script(self) -> bool:
        return bool(self.loaded.config.command)

    @property
    def mode(self) -> Mode | None:
        """A script's follows from its measured batches, and may be unknown or neither."""
        if self.of_script:
            return scripts.mode_of({n: found.batch_size for n, found in self._measured().items()})
        return self.asked_mode or Mode.WEAK

    @property
    def title(self) -> str:
        return "the script's first fit" if self.of_script else f"{self.mode} scaling"

    @property
    def folder(self) -> Path:
        run, ending = self.loaded.default_folder, "" if self.of_script else f"-{self.mode}"
        return RunFolder.at(self.out or run.with_name(f"{run.name}{ending}-scaling")).path

    def notes(self) -> list[str]:
        """What a summary of the results must begin with."""
        return scripts.notes(self._measured(), self.asked_mode) if self.of_script else []

    def batch_size(self, ranks: int) -> int:
        """A task's. Weak scaling gives each rank its share of the batch at the smallest size."""
        batch = self.loaded.config.train.batch_size
        return batch if self.mode == "strong" else math.ceil(batch / self.sizes[0]) * ranks

    def trials(self) -> list[Trial]:
        """The order turns around at each repeat, so that a drift in speed favours no size."""
        if not self.of_script:
            self.loaded.check_task_file()
        else:
            scripts.refuse_without_callback(self.loaded.config.command)
        placed = {ranks: self._placed(ranks) for ranks in self.sizes}
        return [
            self._trial(ranks, repeat, *placed[ranks])
            for repeat in range(1, self.repeats + 1)
            for ranks in self.sizes[:: 1 if repeat % 2 else -1]
        ]

    def refuse_if_foreign(self) -> None:
        if self.folder.exists() and not self.folder.is_dir():
            raise UsageError(f"{self.folder} is a file; choose another --out")
        refuse_unless_ours(self._terms_file, rb'\{\s*"format": ?\d+,\s*"terms"', "--out")
        if not self._terms_file.exists():
            for suffix in ("json", "csv", "png", "pdf"):
                if (path := self.folder / f"scaling.{suffix}").exists():
                    raise in_the_way(path, "--out")

    def refuse_other_terms(self) -> None:
        earlier = Terms.read(self._terms_file)
        if self.of_script and not any(
            folder.measurement.exists() or is_active(folder)
            for folder in map(RunFolder, self.folder.glob("jobs/*/"))
        ):
            return  # so that a script which was refused, or failed, can be mended
        if earlier and (changes := difference(earlier.terms, self._terms())):
            raise UsageError(
                f"{self.folder} holds a study on other terms:\n"
                + "".join(f"  {line}\n" for line in changes)
                + "Choose another --out, or pass --fresh to set that study aside."
            )

    def set_aside(self) -> Path | None:
        return set_aside(self.folder, "old") if self._terms_file.exists() else None

    def record_terms(self) -> None:
        Terms(terms=self._terms()).write(self._terms_file)
        if changes := difference(self._digests, scripts.digests(self.loaded.config.command)):
            raise UsageError(
                f"the script has changed during the study ({changes[0]}), so its jobs cannot be "
                "compared; pass --fresh to start over"
            )

    @cached_property
    def _digests(self) -> dict[str, str]:
        """Of a script's files, as the study first saw them."""
        return scripts.digests(self.loaded.config.command)

    def _measured(self) -> dict[int, Measurement]:
        """One repeat's for each rank count."""
        return {
            ranks: measurement
            for ranks in self.sizes
            for repeat in range(self.repeats, 0, -1)
            if (measurement := Measurement.read(RunFolder(self._path(ranks, repeat)).measurement))
        }

    @property
    def _terms_file(self) -> Path:
        return self.folder / "study.json"

    def _terms(self) -> dict[str, Any]:
        config, target = self.loaded.config, self.target
        resources = config.resources.model_dump(include={"site", "partition", "ranks_per_node"})
        if config.resources.gpu_type:  # a study of an earlier release has no such term
            resources["gpu_type"] = config.resources.gpu_type
        cores = config.resources.cpus_per_rank if target.queued else self._cores()
        own: dict[str, Any] = {"command": shlex.join(config.command), **self._digests}
        if not self.of_script:
            own = {"--mode": self.mode, "batch for one rank": self.batch_size(1)}
        return mathematics(config) | {
            **own,
            "--steps": self.steps,
            "--warmup": self.warmup,
            "train.xla": config.train.xla,
            "train.max_micro_batch": config.train.max_micro_batch,
            "allreduce": config.allreduce.model_dump(),
            "place": resources if target.queued else target.hosts or target.hostfile or "here",
            "cores for one rank": cores,
        }

    def _cores(self) -> int:
        """Each rank gets as many at every size, or a lone rank would have the whole host's."""
        most, chosen = self.sizes[-1], self.loaded.config.resources.cpus_per_rank
        if listed := listed_hosts(self.target.hosts, self.target.hostfile):
            most = max(distribute(listed.slots, most).values())
        return chosen or place(0, [RankResources.read()] * most).threads

    def _placed(self, ranks: int) -> tuple[Target, list[str]]:
        """Where a size runs, and its overrides."""
        overrides = [] if self.of_script else [f"train.batch_size={self.batch_size(ranks)}"]
        overrides.append("resources.max_restarts=0")
        if not self.target.queued:
            overrides.append(f"resources.cpus_per_rank={self._cores()}")
            return replace(self.target, ranks=ranks), overrides
        scheduler = scheduler_for(self.target)
        # The config's own limits are a whole run's.
        limit = self.target.time or _JOB_TIME
        overrides += [f"resources.{key}={limit}" for key in ("time", "max_total_time")]
        overrides.append("resources.save_margin=10 s")
        full = scheduler.ranks_per_node(self._job(overrides, self.folder))
        fitting = min(ranks, full)
        whole = [f"train.batch_size={MAX_RANKS**2}", f"resources.ranks_per_node={full}"]
        if cpus := scheduler.quote(self._job([*overrides, *whole], self.folder)).cpus_per_rank:
            overrides.append(f"resources.cpus_per_rank={cpus}")
        if ranks % fitting:
            raise UsageError(
                f"{ranks} ranks do not fill whole nodes of {fitting}; choose other --ranks, or "
                "another --ranks-per-node"
            )
        overrides += [f"resources.nodes={ranks // fitting}", f"resources.ranks_per_node={fitting}"]
        if gpus := self.loaded.config.resources.gpus_per_node:
            overrides.append(f"resources.gpus_per_node={min(gpus, fitting)}")
        # One at a time, they do not disturb each other.
        return replace(self.target, submit=True, exclusive=True, wait=False), overrides

    def _trial(self, ranks: int, repeat: int, target: Target, overrides: list[str]) -> Trial:
        job = self._job(overrides, self._path(ranks, repeat))
        if not self.of_script:
            job.loaded.check_ranks(ranks)
        return Trial(ranks, repeat, job, target)

    def _path(self, ranks: int, repeat: int) -> Path:
        return self.folder / "jobs" / f"ranks-{ranks:04}-repeat-{repeat}"

    def _job(self, overrides: list[str], folder: Path) -> Job:
        source = (*self.source, f'name="scaling-{self.loaded.default_folder.name}"', *overrides)
        request = (MeasureScriptRequest if self.of_script else MeasureRequest)(
            self.warmup, self.steps
        )
        return Job(load(source[0], source[1:]), source, RunFolder(folder), request)
