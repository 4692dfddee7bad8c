"""Beginning an attempt: the controller's parts, as they were at the starting point."""

import math
import os
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from fractions import Fraction
from functools import partial
from typing import Any

import psutil

from ringleader.cluster.run.course import describe
from ringleader.cluster.run.records import AttemptRecord
from ringleader.trainer.checkpoint.manager import CheckpointManager, StartingPoint
from ringleader.trainer.checkpoint.store import Saveable
from ringleader.trainer.claim import Claim
from ringleader.trainer.control.early_stopping import EarlyStopping
from ringleader.trainer.control.periodic import ActionSchedule, PeriodicAction
from ringleader.trainer.control.progress import TrainingProgress
from ringleader.trainer.control.stopping import StopVote
from ringleader.trainer.control.tolerance import Probe, Tolerance
from ringleader.trainer.controller import Controller
from ringleader.trainer.tracking.recent_rows import missing_rows
from ringleader.trainer.tracking.stragglers import Stragglers
from ringleader.trainer.tracking.timesheet import Timesheet
from ringleader.trainer.tracking.timing import Speedometer
from ringleader.trainer.tracking.tolerated_list import write_tolerated
from ringleader.trainer.tracking.tracker import Tracker
from ringleader.trainer.tracking.window import LogWindow


def begin_attempt(
    claim: Claim,
    start: StartingPoint,
    state: Saveable,
    broadcast: Callable[[list[Any]], None],
    actions: Iterable[PeriodicAction],
    epochs_at: Callable[[int], Fraction],
    facts: Mapping[str, Any],
    more_trackers: Sequence[Tracker] = (),
    lasting: Mapping[str, Any] | None = None,
    probe: Probe | None = None,
) -> Controller:
    """A collective: every rank gets rank 0's state, and the trackers go back to the `start`.

    `facts` are fields of the attempt's record: at least hosts, threads and allreduce. `lasting`
    joins the values of every manifest.
    """
    world, config, owner, saved = claim.world, claim.config, claim.owner, start.manifest
    store, deadline = (owner.store, owner.deadline) if owner else (None, math.inf)
    stage = claim.earlier.stage
    lasting = {**(lasting or {}), **stage.course.state()}
    step = world.heartbeat.step = saved.step
    progress = TrainingProgress(step, saved.position, saved.elapsed, epochs_at)
    listing = partial(write_tolerated, claim.folder, claim.writers) if owner else lambda *_: None
    controller = Controller(
        claim,
        world,
        state,
        broadcast,
        progress,
        ActionSchedule(actions, progress, saved.values, start.warm_started),
        StopVote(world, deadline, until=stage.until),
        EarlyStopping(config.validation, saved.values, config.checkpoint.keep_best),
        CheckpointManager(config.checkpoint, world, state, store, progress, start, lasting),
        LogWindow(saved.values),
        Speedometer(saved.elapsed, timesheet=Timesheet(world.heartbeat)),
        Stragglers(facts["hosts"]),
        claim.trackers(more_trackers),
        Tolerance(config.tolerate, world, saved.values, claim.warn, listing, probe),
    )
    broadcast(list(state.variables.values()))
    attempt = AttemptRecord(
        launch=world.launch,
        started=psutil.Process().create_time(),
        updated=time.time(),
        first_step=step,
        step=step,
        world_size=world.size,
        directory=os.getcwd(),
        slurm_job_id=os.environ.get("SLURM_JOB_ID"),
        **facts,
    )
    for tracker in controller.trackers:
        tracker.begin(attempt, start.resumed)
        tracker.rewind(step if start.resumed else -1)
    for amendment in stage.course.listed():
        claim.say(f"amended {describe(amendment)}")
    for entry in missing_rows(claim.folder, saved.values) if owner else ():
        for tracker in controller.trackers:
            tracker.log(*entry)
    controller.stop.hold()
    world.heartbeat.at_work = True
    return controller
