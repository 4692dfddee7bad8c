"""Cancelling the jobs that were submitted `--after` a run which will not finish."""

from ringleader.cluster.protocol import Exit
from ringleader.cluster.run.folder import RunFolder
from ringleader.cluster.supervision.pipeline import call_off, fate_of
from ringleader.cluster.supervision.verdict import Outcome
from ringleader.configs.units import counted
from ringleader.launcher.backends.registry import backend_named
from ringleader.launcher.messages import say


def cancel_followers(folder: RunFolder, stop_reason: str) -> None:
    """A job that is withdrawn from the queue runs no script that could do this."""
    jobs = call_off(folder, fate_of(Outcome(Exit.STOPPED, stop_reason)))
    for job in jobs:
        backend_named(job.backend).cancel(job)
    if jobs:
        say(f"cancelled {counted(len(jobs), 'job')} that waited for this run")
