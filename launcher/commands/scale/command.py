"""Running the unmeasured jobs of a scaling study, in turn or through a queue."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from ringleader.cluster.protocol import Exit
from ringleader.cluster.requests import TrainRequest
from ringleader.cluster.run.records import Failure
from ringleader.cluster.supervision.verdict import describe
from ringleader.configs.loader import load
from ringleader.configs.units import counted
from ringleader.launcher.api import control
from ringleader.launcher.api.launch import launch
from ringleader.launcher.backends.registry import backend_for, scheduler_for
from ringleader.launcher.commands.follow import follow, run_job
from ringleader.launcher.commands.options import (
    ANYWHERE,
    ConfigName,
    DryRun,
    Fresh,
    Overrides,
    placed,
    without,
)
from ringleader.launcher.commands.scale.plan import Mode, Study, Trial, parse_sizes
from ringleader.launcher.messages import say, table, tell
from ringleader.launcher.summary import short
from ringleader.launcher.target import Target


@placed(without(ANYWHERE, "ranks", "nodes", "after"))
def scale(
    target: Target,
    config: ConfigName,
    sizes: Annotated[
        str, typer.Option("--ranks", "-n", metavar="1,2,4", help="The rank counts to measure.")
    ],
    overrides: Overrides = None,
    mode: Annotated[
        Mode, typer.Option(case_sensitive=False, help="Keep each rank's batch, or the global one.")
    ] = Mode.WEAK,
    steps: Annotated[int, typer.Option(min=1, help="Timed steps in each job.")] = 50,
    warmup: Annotated[int, typer.Option(min=1, help="Steps before them.")] = 10,
    repeats: Annotated[int, typer.Option(min=1, max=100, help="Jobs for each count.")] = 3,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The study's folder.", show_default="in runs")
    ] = None,
    fresh: Fresh = False,
    dry_run: DryRun = False,
) -> None:
    """Measure how a config scales. The same command again does what is missing."""
    source = (config, *(overrides or ()), *target.overrides())
    loaded = load(config, source[1:])
    loaded.check_task_file()
    study = Study(loaded, source, target, parse_sizes(sizes), mode, warmup, steps, repeats, out)
    raise typer.Exit(_run(study, fresh, dry_run))


def _run(study: Study, fresh: bool, dry_run: bool) -> Exit:
    trials = study.trials()
    study.refuse_if_foreign()
    if not fresh:
        study.refuse_other_terms()
    due = [trial for trial in trials if fresh or trial.measurement is None]
    if dry_run:
        _show(study, due)
        return Exit.FINISHED
    if fresh:
        for trial in trials:
            control.refuse_if_active(trial.job.folder)
    waiting = [trial for trial in due if not control.is_active(trial.job.folder)]
    # The smallest and the largest job are the ones that a host or a site may refuse.
    by_size = {trial.ranks: trial for trial in waiting}
    for ranks in sorted({min(by_size), max(by_size)}) if waiting else ():
        backend_for(by_size[ranks].target).check(by_size[ranks].job)
    if waiting and study.target.queued:
        training = replace(waiting[0].job, request=TrainRequest(), fresh=True)
        backend_for(waiting[0].target).check(training)
    if fresh and (old := study.set_aside()):
        say(f"the old study is now {short(old)}")

    tell(f"{len(trials)} jobs: {len(trials) - len(due)} measured, {len(due)} to do")
    code = _queued(study, due, waiting) if study.target.queued else _in_turn(study, due)
    if any(trial.measurement for trial in trials):
        from ringleader.launcher.commands.scale.output import publish

        say(f"\n{publish(study, trials)}")
    if code != Exit.USAGE and not all(trial.measurement for trial in trials):
        say("\nthe same command again collects the results, and does only what is missing")
    return code


def _show(study: Study, due: list[Trial]) -> None:
    """Comments, and then each size's command or script."""
    sizes = {trial.ranks: trial for trial in reversed(due)}
    rows, hours = [["ranks", "batch", "jobs"]], [0.0, 0.0]
    for ranks, trial in sorted(sizes.items()):
        jobs = sum(other.ranks == ranks for other in due)
        rows.append([str(ranks), str(study.batch_size(ranks)), str(jobs)])
        if trial.target.queued:
            quote = scheduler_for(trial.target).quote(trial.job, jobs)
            rows[0][3:] = ["nodes", "cost"]
            rows[-1] += [str(quote.nodes), quote.cost]
            node_hours = (quote.seconds or 0) / 3600 * quote.nodes * jobs
            hours = [hours[0] + node_hours * quote.gpus_per_node, hours[1] + node_hours]
    lines = [f"{study.mode} scaling, {study.warmup} + {study.steps} steps in each job"]
    lines += table(rows).splitlines()
    if study.target.queued:
        lines.append(f"in all at most {hours[0]:,.2f} GPU-hours and {hours[1]:,.2f} node-hours")
    say("\n".join(f"# {line}" for line in lines))
    for _, trial in sorted(sizes.items()):
        run_job(trial.job, trial.target, dry_run=True)


def _in_turn(study: Study, due: list[Trial]) -> Exit:
    failed: set[int] = set()
    for number, trial in enumerate(due, 1):
        if trial.ranks in failed:
            continue
        tell(f"job {number} of {len(due)}: {_label(trial)}")
        try:
            handle = launch(trial.job, backend_for(trial.target))
            (code,), signalled = follow([handle], trial.target)
        except KeyboardInterrupt:
            return Exit.STOPPED
        finally:
            if trial.job.folder.path.exists():
                study.record_terms()
        if signalled:
            return Exit.STOPPED
        if code == Exit.FAILED:  # another size may yet work, as when this one lacks memory
            failed.add(trial.ranks)
        elif code != Exit.FINISHED:
            return code
    return Exit.FAILED if failed else Exit.FINISHED


def _queued(study: Study, due: list[Trial], waiting: list[Trial]) -> Exit:
    study.record_terms()
    for trial in waiting:
        _tell_of_failure(trial)
        say(f"\n{_label(trial)}:")
        run_job(trial.job, trial.target)
    if not study.target.wait:
        return Exit.FINISHED
    try:
        for trial in due:
            watch = control.Watch(trial.job.folder)
            while watch.is_active():
                watch.pause()
            _tell_of_failure(trial)
    except KeyboardInterrupt:
        for trial in reversed(due):
            if control.is_active(trial.job.folder):
                control.stop(trial.job.folder, wait=False)
        return Exit.STOPPED
    return Exit.FINISHED if all(trial.measurement for trial in due) else Exit.FAILED


def _tell_of_failure(trial: Trial) -> None:
    if trial.job.folder.is_run() and not trial.measurement:
        status = control.status(trial.job.folder)
        reason = status["stop_reason"] or "it ended without a measurement"
        tell(f"{_label(trial)}: {describe(Failure(**f)) if (f := status['failure']) else reason}")


def _label(trial: Trial) -> str:
    return f"{counted(trial.ranks, 'rank')}, repeat {trial.repeat}"
