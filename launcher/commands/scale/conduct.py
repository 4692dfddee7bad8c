"""Running the jobs that a scaling study lacks, in turn or through a queue."""

from dataclasses import replace
from functools import partial

from ringleader.cluster.protocol import Exit
from ringleader.cluster.requests import TrainRequest
from ringleader.cluster.run.folder import RunFolder
from ringleader.cluster.run.records import Failure
from ringleader.cluster.supervision.verdict import describe
from ringleader.configs.units import counted
from ringleader.launcher.api import control
from ringleader.launcher.backends.registry import backend_for, scheduler_for
from ringleader.launcher.commands.follow import run_in_turn, run_job
from ringleader.launcher.commands.scale import scripts, stale
from ringleader.launcher.commands.scale.plan import Study, Trial
from ringleader.launcher.commands.scale.to_target import running
from ringleader.launcher.commands.scale.to_target.design import Design
from ringleader.launcher.commands.scale.to_target.trainings import FOLDER, TargetRun, Trainings
from ringleader.launcher.messages import say, table, tell
from ringleader.launcher.summary import short


def run_study(
    study: Study, design: Design | None, efficiency: float | None, fresh: bool, dry_run: bool
) -> Exit:
    trials = study.trials()
    study.refuse_if_foreign()
    if not fresh:
        study.refuse_other_terms()
    if design and not fresh:
        design.refuse_other_scoring(study)
    trainings = Trainings(study, design, trials[0]) if design else None
    due = [trial for trial in trials if fresh or trial.measurement is None]
    to_train = (trainings.runs if fresh else trainings.unfinished()) if trainings else []
    notices = running.cost(trainings, to_train, timed=not fresh) if trainings else []
    if study.of_script and due:
        notices += scripts.BEFORE_JOBS.splitlines()
    for warning in () if fresh else stale.warnings(study):
        tell(warning)
    if dry_run:
        _show(study, due, notices)
        if trainings and to_train:
            say(running.render(trainings, to_train))
        return Exit.FINISHED
    for line in notices:
        tell(line)
    waiting = [trial for trial in due if not control.is_active(trial.job.folder)]
    idle = [run for run in to_train if not control.is_active(run.job.folder)]
    _check(study, trials, waiting, fresh)
    if trainings and idle:
        running.check(trainings, idle, fresh)
    if fresh and (old := study.set_aside()):
        say(f"the old study is now {short(old)}")

    tell(f"{counted(len(trials), 'job')}: {len(trials) - len(due)} measured, {len(due)} to do")
    if study.target.queued:
        _submit(study, waiting)
        for run in idle:
            _tell_if_unfinished(run)
        if trainings:
            running.submit(trainings, idle)
        code = _wait(due, to_train) if study.target.wait else Exit.FINISHED
    else:
        code = _in_turn(study, due)
        if trainings and code in (Exit.FINISHED, Exit.FAILED) and trials[0].measurement:
            if due and idle:
                tell(running.bound(trainings, idle, timed=True))
            code = running.in_turn(trainings, idle) or code
    _publish(study, trials, efficiency)
    lacking = not all(trial.measurement for trial in trials)
    if code != Exit.USAGE and (lacking or (trainings and trainings.unfinished())):
        say("\nthe same command again collects the results, and does only what is missing")
    return code


def _check(study: Study, trials: list[Trial], waiting: list[Trial], fresh: bool) -> None:
    if fresh:
        trained = map(RunFolder, sorted(study.folder.glob(f"{FOLDER}/batch-*")))
        for folder in (*(trial.job.folder for trial in trials), *trained):
            control.refuse_if_active(folder)
    # The smallest and the largest job are the ones that a host or a site may refuse.
    by_size = {trial.ranks: trial for trial in waiting}
    for ranks in sorted({min(by_size), max(by_size)}) if waiting else ():
        backend_for(by_size[ranks].target).check(by_size[ranks].job)
    if waiting and study.target.queued and not study.of_script:
        training = replace(waiting[0].job, request=TrainRequest(), fresh=True)
        backend_for(waiting[0].target).check(training)


def _publish(study: Study, trials: list[Trial], efficiency: float | None) -> None:
    """With the study's last target, so that a command without --target drops no result."""
    if any(trial.measurement for trial in trials):
        from ringleader.launcher.commands.scale.output import publish
        from ringleader.launcher.commands.scale.to_target.estimates import time_to_target

        design = Design.last_of(study)
        target = partial(time_to_target, Trainings(study, design, trials[0])) if design else None
        say(f"\n{publish(study, trials, efficiency, target)}")


def _show(study: Study, due: list[Trial], more: list[str]) -> None:
    """Comments, and then each size's command or script."""
    sizes = {trial.ranks: trial for trial in reversed(due)}
    rows, hours = [["ranks", "batch", "jobs"]], [0.0, 0.0]
    for ranks, trial in sorted(sizes.items()):
        jobs = sum(other.ranks == ranks for other in due)
        batch = "the script's" if study.of_script else str(study.batch_size(ranks))
        rows.append([str(ranks), batch, str(jobs)])
        if trial.target.queued:
            quote = scheduler_for(trial.target).quote(trial.job, jobs)
            rows[0][3:] = ["nodes", "cost"]
            rows[-1] += [str(quote.nodes), quote.cost]
            node_hours = (quote.seconds or 0) / 3600 * quote.nodes * jobs
            hours = [hours[0] + node_hours * quote.gpus_per_node, hours[1] + node_hours]
    lines = [f"{study.title}, {study.warmup} + {study.steps} steps in each job"]
    lines += table(rows).splitlines()
    if study.target.queued:
        lines.append(
            f"the timed jobs take at most {hours[0]:,.2f} GPU-hours and {hours[1]:,.2f} node-hours"
        )
    say("\n".join(f"# {line}" for line in (*lines, *more)))
    for _, trial in sorted(sizes.items()):
        run_job(trial.job, trial.target, dry_run=True)


def _in_turn(study: Study, due: list[Trial]) -> Exit:
    failed: set[int] = set()
    for number, trial in enumerate(due, 1):
        if trial.ranks in failed:
            continue
        tell(f"job {number} of {len(due)}: {_label(trial)}")
        try:
            code = run_in_turn(trial.job, trial.target)
        finally:
            if trial.job.folder.path.exists():
                study.record_terms()
        if code == Exit.FAILED:  # another size may yet work, as when this one lacks memory
            failed.add(trial.ranks)
        elif code != Exit.FINISHED:
            return code
    return Exit.FAILED if failed else Exit.FINISHED


def _submit(study: Study, waiting: list[Trial]) -> None:
    study.record_terms()
    for trial in waiting:
        _tell_of_failure(trial)
        say(f"\n{_label(trial)}:")
        run_job(trial.job, trial.target)


def _wait(due: list[Trial], to_train: list[TargetRun]) -> Exit:
    try:
        for trial in due:
            _wait_for(trial.job.folder)
            _tell_of_failure(trial)
        for run in to_train:
            _wait_for(run.job.folder)
            _tell_if_unfinished(run)
    except KeyboardInterrupt:
        for job in reversed([*(x.job for x in due), *(x.job for x in to_train)]):
            if control.is_active(job.folder):
                control.stop(job.folder, wait=False)
        return Exit.STOPPED
    done = all(trial.measurement for trial in due) and all(run.is_over() for run in to_train)
    return Exit.FINISHED if done else Exit.FAILED


def _wait_for(folder: RunFolder) -> None:
    watch = control.Watch(folder)
    while watch.is_active():
        watch.pause()


def _tell_of_failure(trial: Trial) -> None:
    if trial.job.folder.is_run() and not trial.measurement:
        tell(f"{_label(trial)}: {_why_it_ended(trial.job.folder, 'a measurement')}")


def _tell_if_unfinished(run: TargetRun) -> None:
    if run.job.folder.is_run() and not run.is_over():
        tell(f"{run.label}: {_why_it_ended(run.job.folder, 'a result')}")


def _why_it_ended(folder: RunFolder, lacking: str) -> str:
    status = control.status(folder)
    if failure := status["failure"]:
        return describe(Failure(**failure))
    return status["stop_reason"] or f"it ended without {lacking}"


def _label(trial: Trial) -> str:
    return f"{counted(trial.ranks, 'rank')}, repeat {trial.repeat}"
