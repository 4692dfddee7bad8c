"""Waiting for jobs in the foreground, where Ctrl-C asks them to save and stop."""

import signal
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from ringleader.cluster.protocol import Exit
from ringleader.launcher.api.handle import RunHandle
from ringleader.launcher.api.launch import launch
from ringleader.launcher.backends.polling import sharing_answers
from ringleader.launcher.backends.registry import backend_for
from ringleader.launcher.jobs.job import Job
from ringleader.launcher.messages import prefixed, say, tell
from ringleader.launcher.target import Target

_REASONS: dict[int, str] = {
    signal.SIGINT: "Ctrl-C",
    signal.SIGTERM: "SIGTERM to the launcher",
    signal.SIGHUP: "the terminal was closed",
}


class Ending(NamedTuple):
    exits: list[Exit]
    signalled: bool = False  # the user asked to stop, however the jobs then ended


def run_job(job: Job, target: Target, dry_run: bool = False) -> Exit:
    backend = backend_for(target)
    if not dry_run:
        return follow([launch(job, backend)], target).exits[0]
    say(backend.render(job).rstrip("\n"))
    if job.fresh and job.folder.is_run():
        tell("warning: what is printed resumes the old run; --fresh acts only without --dry-run")
    return Exit.FINISHED


def run_in_turn(job: Job, target: Target) -> Exit:
    """One of several jobs. STOPPED if the user asked to stop, however this job then ended."""
    try:
        (code,), signalled = follow([launch(job, backend_for(target))], target)
    except KeyboardInterrupt:
        return Exit.STOPPED
    return Exit.STOPPED if signalled else code


def follow(
    handles: Sequence[RunHandle],
    target: Target,
    more: Callable[[], tuple[RunHandle, str] | None] = lambda: None,
) -> Ending:
    """Jobs that are queued and not waited for count as finished.

    `more` starts a further job if there is room for one, and gives the prefix of its lines.
    """
    if target.queued and not target.wait:
        return Ending([run.outcome.exit if run.outcome else Exit.FINISHED for run in handles])
    # A closed terminal ends only the following of a queued job, and nothing under nohup.
    heeds_hangup = not target.queued and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN
    waiting, exits, stopping = dict.fromkeys(handles, ""), [], False
    with _catching([n for n in _REASONS if n != signal.SIGHUP or heeds_hangup]) as caught:
        while True:
            while not caught and (started := more()):
                waiting.update([started])
            if not waiting:
                break
            if caught and not stopping:
                stopping = True
                with sharing_answers():  # a silent scheduler is waited for once
                    for handle in waiting:
                        handle.stop(_REASONS[caught[0]])
                say("saving and stopping; press Ctrl-C again to end at once, unsaved")
            for handle, prefix in list(waiting.items()):
                if caught.count(signal.SIGINT) > 1:
                    handle.kill(_REASONS[caught[0]])
                with prefixed(prefix):
                    outcome = handle.wait((0.3 if target.queued else 0.1) / len(waiting))
                if outcome:
                    exits.append(outcome.exit)
                    del waiting[handle]
    return Ending(exits, bool(caught))


@contextmanager
def _catching(numbers: list[int]) -> Iterator[list[int]]:
    caught: list[int] = []
    before = {n: signal.signal(n, lambda number, _: caught.append(number)) for n in numbers}
    try:
        yield caught
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
