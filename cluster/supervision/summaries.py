"""A launch's summary: written once it is over, so that no later reader needs its ranks' records."""

from contextlib import suppress
from dataclasses import replace

from ringleader.cluster.protocol import job_of
from ringleader.cluster.run.folder import RunFolder
from ringleader.cluster.run.history import Launch, RankRecords, read_launches
from ringleader.cluster.run.records import AttemptRecord, LaunchSummary, RankRecord
from ringleader.cluster.run.stop_requests import stop_reason
from ringleader.cluster.supervision.gpu_use import summarise_gpus
from ringleader.cluster.supervision.verdict import judge, outcome_of


def summary_of(folder: RunFolder, launch: Launch) -> LaunchSummary:
    """The one that was written, or else one made now."""
    # With records of its own, or a reader of many launches would come to hold them all.
    return launch.summary or _summarise(
        folder, replace(launch, ranks=RankRecords(folder, launch.id))
    )


def write_summary(folder: RunFolder, launch: Launch, at_least: float = 0.0) -> None:
    """`at_least`: the seconds that a launch which left no end is known to have lasted."""
    summary = _summarise(folder, launch)
    summary.seconds = max(summary.seconds, at_least)
    with suppress(OSError):
        summary.write(folder.launch_summary(launch.id))


def summarise_previous(folder: RunFolder, current: str) -> None:
    """For the owner of the run, since a launch that had no launcher leaves no summary."""
    earlier = [x for x in read_launches(folder) if x.attempt and x.id != current]
    for launch in earlier[-1:]:
        if not launch.summary and (folder.launches / launch.id).is_dir():
            write_summary(folder, launch)


def _summarise(folder: RunFolder, launch: Launch) -> LaunchSummary:
    attempt, ranks = launch.attempt, launch.ranks
    outcome = judge(launch, stop_reason(folder, job_of(launch.id)))
    # Rank 0's record is up to ten seconds old. A guard's is from the moment at which it ended.
    witnesses: list[AttemptRecord | RankRecord] = [attempt] if attempt else []
    witnesses += ranks if attempt and attempt.exit is None else ()
    furthest = max(witnesses, key=lambda x: (x.step, sum(x.timesheet.values())), default=None)
    return LaunchSummary(
        exit=outcome.exit,
        stop_reason=outcome.stop_reason,
        failure=outcome.failure and outcome_of(folder, launch).failure,
        ranks=attempt.world_size if attempt else ranks[0].size if ranks else None,
        hosts=list(dict.fromkeys([*(attempt.hosts if attempt else ()), *(x.host for x in ranks)])),
        started=launch.started,
        seconds=launch.seconds,
        step=furthest.step if furthest else 0,
        timesheet=furthest.timesheet if furthest else {},
        gpus=summarise_gpus(folder, launch.id),
    )
