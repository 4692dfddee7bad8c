"""What a computing centre wants to know beside the speed: the set-up, the jobs and their script."""

import shlex
from collections.abc import Sequence
from pathlib import Path

from ringleader.cluster.answers import Measurement
from ringleader.cluster.run.folder import RunFolder
from ringleader.cluster.run.history import read_history
from ringleader.cluster.run.json_record import Record
from ringleader.configs.schema import Config
from ringleader.launcher.backends.registry import backend_for
from ringleader.launcher.commands.scale.plan import Trial


class Setup(Record):
    description: str = ""
    task: str | None = None
    command: str | None = None  # of a script
    examples: int | None = None
    parameters: int | None = None
    precision: str | None = None
    xla: bool | None = None
    site: str | None = None
    partition: str | None = None
    gpus: list[str] = []  # models
    processors: list[str] = []
    versions: dict[str, str] = {}


class TimedJob(Record):
    ranks: int
    nodes: int
    repeat: int
    slurm_job_id: str | None = None
    started: float | None = None
    wall_seconds: float | None = None  # from the start of the ranks to their end
    steps: int  # that were timed
    timed_seconds: float
    examples_per_second: float


class Script(Record):
    """How the largest job was started."""

    ranks: int
    is_batch_script: bool
    content: str


def setup(config: Config, measurements: Sequence[Measurement]) -> Setup:
    first, ranks = measurements[0], [rank for one in measurements for rank in one.ranks]
    return Setup(
        description=config.description,
        task=None if config.command else Path(config.task).name,
        command=shlex.join(config.command) or None,
        examples=first.examples,
        parameters=first.parameters,
        precision=None if config.command else config.train.precision,
        xla=first.xla,
        site=config.resources.site,
        partition=config.resources.partition,
        gpus=sorted({rank.gpu.name for rank in ranks if rank.gpu and rank.gpu.name}),
        processors=sorted({rank.processor for rank in ranks if rank.processor}),
        # Jobs that were added after an upgrade have other versions.
        versions={
            name: ", ".join(
                dict.fromkeys(x.versions[name] for x in measurements if name in x.versions)
            )
            for one in measurements
            for name in one.versions
        },
    )


def timed_job(folder: RunFolder, repeat: int, measurement: Measurement, steps: int) -> TimedJob:
    history, step = read_history(folder), max(rank.step for rank in measurement.ranks)
    steps = measurement.steps or steps
    # Only a job without a measurement is started again, so the last launch made this one.
    launch = history.launches[-1] if history.launches else None
    ids = history.jobs[-1].slurm_job_ids if history.jobs else []
    return TimedJob(
        ranks=len(measurement.ranks),
        nodes=len({rank.host for rank in measurement.ranks}),
        repeat=repeat,
        slurm_job_id=", ".join(ids) or None,
        started=launch.started if launch else None,
        wall_seconds=launch.seconds if launch and launch.is_over else None,
        steps=steps,
        timed_seconds=step * steps,
        examples_per_second=measurement.batch_size / step,
    )


def script(trial: Trial) -> Script | None:
    if (path := trial.job.folder.batch_script).is_file():
        text = path.read_text("utf-8", errors="replace")
        return Script(ranks=trial.ranks, is_batch_script=True, content=text)
    if trial.target.queued:
        return None
    text = backend_for(trial.target).render(trial.job)
    return Script(ranks=trial.ranks, is_batch_script=False, content=text)
