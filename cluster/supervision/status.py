"""What `ringleader status` shows. It is derived each time and never stored."""

import math
from dataclasses import dataclass
from typing import Any, Literal

from ringleader.cluster.protocol import Exit, job_of
from ringleader.cluster.run import lease
from ringleader.cluster.run.folder import RunFolder
from ringleader.cluster.run.history import latest_fit, read_jobs, read_launches, read_manifests
from ringleader.cluster.run.ownership import config_file, own_tables
from ringleader.cluster.run.records import Failure, JobRecord, RunRecord
from ringleader.cluster.run.resume_rules import best_checkpoint
from ringleader.cluster.run.stop_requests import stop_reason
from ringleader.cluster.run.tables import read_rows
from ringleader.cluster.supervision.verdict import Outcome, outcome_of
from ringleader.configs.loader import load

State = Literal["pending", "running", "stopped", "finished", "failed"]

_STATES: dict[Exit, State] = {
    Exit.FINISHED: "finished",
    Exit.INTERRUPTED: "stopped",
    Exit.STOPPED: "stopped",
}


@dataclass(frozen=True)
class Activity:
    """What a back end knows about a job."""

    state: Literal["pending", "running", "over", "unknown"]
    job_id: str | None = None
    slurm_state: str | None = None
    slurm_reason: str | None = None

    @property
    def scheduled(self) -> bool:
        """Whether a scheduler holds the job, and so vouches for all of its processes."""
        return self.job_id is not None


def last_outcome(folder: RunFolder, activity: Activity) -> Outcome:
    """How the run's most recent work ended, given that none is going on."""
    jobs, launches = read_jobs(folder), read_launches(folder)
    outcomes = [(x, outcome_of(folder, x)) for x in launches]
    outcomes = [(x, end) for x, end in outcomes if not (end.failure and end.failure.kind == "busy")]
    started = {job_of(launch.id) for launch in launches}
    latest = outcomes[-1][0].times[-1] if outcomes else 0.0
    if jobs and jobs[-1].id not in started and jobs[-1].created > latest:
        return _never_started(folder, jobs[-1], activity)
    return outcomes[-1][1] if outcomes else Outcome(Exit.STOPPED, "never started")


def read_status(folder: RunFolder, activity: Activity) -> dict[str, Any]:
    """The status JSON. `activity` is the back end's word on the run's newest job."""
    number, fit = latest_fit(folder)
    run, jobs, manifests = RunRecord.read(fit.record), read_jobs(folder), read_manifests(fit)
    config = load(config_file(fit)).config if fit.config.is_file() else None
    attempt = run.attempts[-1] if run and run.attempts else None
    rows = {path.stem: read_rows(path) for path in own_tables(fit)}
    step = manifests[-1].step if manifests else 0

    owner, outcome = lease.owner(fit), None
    if owner and jobs and job_of(owner.launch) == jobs[-1].id and activity.state == "over":
        owner = None if activity.scheduled else owner  # a lost node's lease lingers
    state: State
    if owner:
        state = "running"
        logged = int(rows["train"][-1]["step"]) if rows.get("train") else 0
        step = max(step, logged, attempt.step if attempt else 0)
    elif activity.state == "pending" or activity.state == "running":
        # A command started from here has no queue to wait in, and may never take the lease.
        at_once = config and config.command and not activity.scheduled
        state = "running" if at_once else activity.state
    else:
        outcome = last_outcome(folder, activity)
        state = _STATES.get(outcome.exit, "failed")

    best = best_checkpoint(fit, config.validation, manifests) if config else None
    failure = outcome.failure if outcome else None
    status = {
        "path": str(folder.path),
        "name": config.name if config else folder.path.name,
        "description": config.description if config else "",
        "state": state,
        "fit": number,
        "step": step,
        "world_size": attempt.world_size if attempt else jobs[-1].ranks if jobs else None,
        "attempts": len(run.attempts) if run else 0,
        "job_id": activity.job_id or (attempt.slurm_job_id if attempt else None),
        "slurm_state": activity.slurm_state,
        "slurm_reason": activity.slurm_reason,
        "stop_reason": outcome.stop_reason if outcome else None,
        "weights_sha256": manifests[-1].weights_sha256 if manifests else None,
        "best": best.model_dump() if best else None,
        "metrics": {split: table[-1] for split, table in rows.items() if table},
        "examples_per_second": attempt.examples_per_second if attempt else None,
        "git_commit": next((job.git_commit for job in reversed(jobs) if job.git_commit), None),
        "failure": failure.model_dump(exclude={"role", "library"}) if failure else None,
    }
    return {key: _strict_json(value) for key, value in status.items()}


def _never_started(folder: RunFolder, job: JobRecord, activity: Activity) -> Outcome:
    if reason := stop_reason(folder, job.id):
        return Outcome(Exit.STOPPED, reason)
    if activity.slurm_state == "CANCELLED":
        return Outcome(Exit.STOPPED, "cancelled before it started")
    hint = f"; see {folder.slurm_log}" if activity.scheduled else ""
    failure = Failure(kind="launch", cause=f"it ended before any rank started{hint}")
    return Outcome(Exit.FAILED, failure=failure)


def _strict_json(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _strict_json(item) for key, item in value.items()}
    return None if isinstance(value, float) and not math.isfinite(value) else value
