"""Going on from a run folder in which something is damaged, and saying what."""

from collections.abc import Callable

from ringleader.cluster.run import checkpoints, ownership, saved_config
from ringleader.cluster.run.checkpoint_index import CheckpointIndex, Search
from ringleader.cluster.run.course import Course
from ringleader.cluster.run.folder import RunFolder
from ringleader.cluster.run.json_record import DamagedRecord
from ringleader.cluster.run.records import Manifest, RunRecord
from ringleader.configs.errors import UsageError
from ringleader.configs.identity import mathematics
from ringleader.configs.schema import Config

Warn = Callable[[str], None]


def known_run(folder: RunFolder) -> RunRecord | None:
    """run.json; or in its place, for a run with checkpoints, what those or its last job tell."""
    if run := RunRecord.read_if_whole(folder.record):
        return run
    newest = CheckpointIndex(folder).newest().manifest
    if newest and (course := Course.behind(newest)):
        return RunRecord(mathematics=course.begun, amendments=course.amendments)
    config = saved_config.last_accepted(folder) if folder.checkpoint_steps() else None
    return RunRecord(mathematics=mathematics(config)) if config else None


def mend_record(folder: RunFolder, config: Config, warn: Warn) -> RunRecord:
    """The record to go on with, for the folder's owner."""
    if run := RunRecord.read_if_whole(folder.record):
        return run
    run, problem = known_run(folder), _record_problem(folder)
    own = RunRecord(mathematics=mathematics(config))
    if folder.record.exists():
        problem += f", and was moved to {folder.move_aside(folder.record, 'damaged')}"
    if folder.checkpoint_steps():
        checked = (
            "the settings match the run's saved config, but the example counts are unchecked"
            if run
            else "nothing is left to check the settings or the example counts against"
        )
        warn(f"{problem}; {checked}")
        (run or own).write(folder.record)
    return run or own


def clear_lease(folder: RunFolder, warn: Warn) -> None:
    """Before the lease is taken, which writes over the file."""
    if not ownership.is_ours(folder.lease, ownership.LEASE):
        warn(f"{folder.lease} is no lease, and is now {folder.move_aside(folder.lease, 'damaged')}")


def newest_whole(folder: RunFolder, warn: Warn) -> Manifest | None:
    """For the folder's owner. Damaged checkpoints on the way to it are reported and set aside.

    If there is no other, they stay where they are, and so every later job is refused too.
    """
    found = CheckpointIndex(folder).newest(checkpoints.verify)
    refuse_if_none_whole(folder, found)
    for step, problem in found.damaged.items():
        place = checkpoints.set_aside(folder, [step], "damaged")
        warn(f"{problem}; this damaged checkpoint was moved to {place}")
    run = None if found.manifest else RunRecord.read_if_whole(folder.record)
    if run and any(x.saved_step > x.first_step for x in run.attempts):
        place = checkpoints.set_aside(folder, [], "started-over")
        warn(f"this run's checkpoints are gone, so it starts over; its tables are kept in {place}")
        if run.amendments:
            warn("its amendments are gone with them")
    return found.manifest


def none_whole(folder: RunFolder, found: Search) -> str | None:
    if found.manifest or not found.damaged:
        return None
    return (
        f"every checkpoint of this run is damaged ({next(iter(found.damaged.values()))}); put "
        f"back a copy of one, or move {folder.checkpoints} away to train from the start"
    )


def refuse_if_none_whole(folder: RunFolder, found: Search) -> None:
    if cause := none_whole(folder, found):
        raise UsageError(cause)


def damage(folder: RunFolder, found: Search) -> list[str]:
    """What `status` warns of. `found` is the search for the newest."""
    problems = [f"{x}, so it is skipped" for x in found.damaged.values() if found.manifest]
    if not RunRecord.read_if_whole(folder.record) and (folder.record.exists() or found.manifest):
        problems.append(_record_problem(folder))
    return problems


def _record_problem(folder: RunFolder) -> str:
    path = folder.record
    try:
        RunRecord.read(path)
    except DamagedRecord as error:
        return str(error)
    return f"{path} is missing"
