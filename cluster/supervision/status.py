"""What `ringleader status` shows. It is derived each time and never stored."""

import math
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

from ringleader.cluster.protocol import Exit, job_of
from ringleader.cluster.run import lease, recovery, resume_rules
from ringleader.cluster.run.checkpoint_index import CheckpointIndex
from ringleader.cluster.run.course import Course
from ringleader.cluster.run.folder import RunFolder
from ringleader.cluster.run.history import History, latest_fit, read_history
from ringleader.cluster.run.ownership import own_tables
from ringleader.cluster.run.records import Failure, JobRecord
from ringleader.cluster.run.rescue import rescued_step
from ringleader.cluster.run.saved_config import read_config
from ringleader.cluster.run.stop_requests import stop_reason
from ringleader.cluster.run.tables import last_row
from ringleader.cluster.supervision.accounting import account_for
from ringleader.cluster.supervision.gpu_use import gpu_status
from ringleader.cluster.supervision.verdict import Outcome, outcome_of

State = Literal["pending", "running", "stopped", "finished", "failed"]

# The `slurm_state` beside a `state` that is only what the run folder suggests.
NO_ANSWER = "UNKNOWN"

_STATES: dict[Exit, State] = {
    Exit.FINISHED: "finished",
    Exit.INTERRUPTED: "stopped",
    Exit.STOPPED: "stopped",
}


@dataclass(frozen=True)
class Activity:
    """What a back end knows about a job.

    It is `unknown` where there is nobody to ask, as for a copied folder, and the lease then
    decides. It is `unanswered` while its scheduler is silent, and may then well be alive.
    """

    state: Literal["pending", "running", "over", "unknown", "unanswered"]
    job_id: str | None = None
    slurm_state: str | None = None
    slurm_reason: str | None = None
    waits_for: tuple[str, ...] = ()  # run folders
    warning: str | None = None

    @classmethod
    def unanswered(cls, job_id: str, why: str) -> "Activity":
        return cls("unanswered", job_id, NO_ANSWER, why)

    @property
    def may_be_alive(self) -> bool:
        return self.state in ("pending", "running", "unanswered")

    @property
    def scheduled(self) -> bool:
        """Whether a scheduler holds the job, and so vouches for all of its processes."""
        return self.job_id is not None


def last_outcome(folder: RunFolder, activity: Activity, history: History | None = None) -> Outcome:
    """How the run's most recent work ended, given that none is going on."""
    history = history or read_history(folder)
    launches = {launch.id: launch for launch in history.launches}
    newest = history.jobs[-1] if history.jobs else None
    for name in reversed(history.names):
        if name in launches:
            outcome = outcome_of(folder, launches[name])
            if newest and job_of(name) == newest.id and _was_dropped(folder, newest, activity):
                outcome = _unexpected(outcome)
            if not (outcome.failure and outcome.failure.kind == "busy"):
                return outcome
        elif newest and name == newest.id and not history.launches_of(name):
            return _never_started(folder, newest, activity)
    return Outcome(Exit.STOPPED, "never started")


def read_status(folder: RunFolder, activity: Activity) -> dict[str, Any]:
    """The status JSON. `activity` is the back end's word on the run's newest job."""
    history = read_history(folder)
    number, fit = latest_fit(folder, history)
    jobs, attempts = history.jobs, history.fits[number - 1] if history.fits else []
    attempt = attempts[-1] if attempts else None
    index, saved, rescued = CheckpointIndex(fit), read_config(fit), rescued_step(fit)
    newest, config = index.newest(), saved.config
    rows = {path.stem: row for path in own_tables(fit) if (row := last_row(path))}
    step = rescued or (newest.manifest.step if newest.manifest else 0)

    owner, outcome, live = lease.owner(fit), None, None
    if owner and jobs and job_of(owner.launch) == jobs[-1].id and activity.state == "over":
        owner = None if activity.scheduled else owner  # a lost node's lease lingers
    state: State
    if owner:
        state, live = "running", owner.launch
        logged = int(rows["train"]["step"]) if "train" in rows else 0
        step = max(step, logged, attempt.step if attempt else 0)
    elif activity.state == "unanswered":
        launches = history.launches_of(jobs[-1].id)[-1:] if jobs else []
        live = next((launch.id for launch in launches if not launch.is_over), None)
        state = "running" if live else "pending"
    elif activity.state == "pending" or activity.state == "running":
        # A command started from here has no queue to wait in, and may never take the lease.
        at_once = config and config.command and not activity.scheduled
        state = "running" if at_once else activity.state
        if jobs and (state == "running" or not activity.scheduled):
            live = next(
                (x.id for x in history.launches_of(jobs[-1].id)[-1:] if not x.is_over), None
            )
    else:
        outcome = last_outcome(folder, activity, history)
        if rescued is None and (cause := recovery.none_whole(fit, newest)):
            outcome = Outcome(Exit.FAILED, failure=Failure(kind="storage", cause=cause))
        state = _STATES.get(outcome.exit, "failed")

    best = index.best(config.validation) if config else None
    account = account_for(folder, history, live)
    failure = outcome.failure if outcome else None
    warnings = [*filter(None, [saved.warning, activity.warning]), *recovery.damage(fit, newest)]
    run = recovery.known_run(fit)
    course = Course.of(run, newest.manifest) if run else Course(begun={})
    stepped = {job_of(x.launch) for x in attempts if x.step > x.first_step}
    if run and newest.manifest and jobs and jobs[-1].id not in stepped:
        warnings += filter(None, [resume_rules.unmade_amendment(fit, course)])
    if activity.state == "unanswered":
        warnings.append(f"Slurm does not answer: {activity.slurm_reason}")
    if failure and jobs and (why := _why_it_ended(folder, jobs[-1])) not in failure.cause:
        warnings.append(f"the job did not continue: {why}")
    status = {
        "path": str(folder.path),
        "name": config.name if config else folder.path.name,
        "description": config.description if config else "",
        "state": state,
        "fit": number,
        "step": step,
        "world_size": attempt.world_size if attempt else jobs[-1].ranks if jobs else None,
        "attempts": len(attempts),
        "amendments": course.listed(),
        "job_id": activity.job_id or (attempt.slurm_job_id if attempt else None),
        "slurm_state": activity.slurm_state,
        "slurm_reason": activity.slurm_reason,
        "waits_for": list(activity.waits_for),
        "stop_reason": outcome.stop_reason if outcome else None,
        "weights_sha256": newest.manifest.weights_sha256 if newest.manifest else None,
        "best": best.model_dump() if best else None,
        "metrics": rows,
        "examples_per_second": attempt.examples_per_second if attempt else None,
        "steps_redone": account.steps_redone,
        "goodput": account.goodput,
        "seconds": account.seconds,
        "queue_seconds": account.queue_seconds,
        "gpus": gpu_status(folder, history.launches),
        "git_commit": next((job.git_commit for job in reversed(jobs) if job.git_commit), None),
        "failure": failure.model_dump(exclude={"role", "library"}) if failure else None,
        "warnings": warnings,
    }
    return {key: _strict_json(value) for key, value in status.items()}


def _was_dropped(folder: RunFolder, job: JobRecord, activity: Activity) -> bool:
    """Whether the job has left its scheduler's queue without saying that the run ends."""
    return activity.scheduled and activity.state == "over" and not folder.job_end(job.id).exists()


def _unexpected(outcome: Outcome) -> Outcome:
    if outcome.exit != Exit.INTERRUPTED:
        return outcome
    reasons = (outcome.stop_reason, "no further job is queued")
    return Outcome(outcome.exit, "; ".join(filter(None, reasons)))


def _why_it_ended(folder: RunFolder, job: JobRecord) -> str:
    with suppress(OSError):
        return folder.job_end(job.id).read_text(errors="replace")
    return ""


def _never_started(folder: RunFolder, job: JobRecord, activity: Activity) -> Outcome:
    if reason := stop_reason(folder, job.id):
        return Outcome(Exit.STOPPED, reason)
    if activity.slurm_state == "CANCELLED":
        return Outcome(Exit.STOPPED, "cancelled before it started")
    hint = f"; see {folder.slurm_log}" if activity.scheduled else ""
    if reason := _why_it_ended(folder, job):
        hint = f": {reason}"
    failure = Failure(kind="launch", cause=f"it ended before any rank started{hint}")
    return Outcome(Exit.FAILED, failure=failure)


def _strict_json(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _strict_json(item) for key, item in value.items()}
    return None if isinstance(value, float) and not math.isfinite(value) else value
