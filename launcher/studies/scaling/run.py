"""Running the unmeasured jobs of a scaling study, here in turn or through Slurm."""

import time
from dataclasses import replace

from ringleader.cluster.protocol import Exit
from ringleader.cluster.run.records import Failure
from ringleader.cluster.run.verdict import describe
from ringleader.configs.units import counted
from ringleader.launcher.console import say, table, tell
from ringleader.launcher.jobs import control
from ringleader.launcher.jobs.job import TRAINER
from ringleader.launcher.local.backend import Local
from ringleader.launcher.slurm import commands, preflight
from ringleader.launcher.slurm.backend import Slurm
from ringleader.launcher.studies.scaling.plan import Study, Trial
from ringleader.launcher.summary import short


def scale(study: Study, fresh: bool, dry_run: bool) -> Exit:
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
    for trial in {t.ranks: t for t in waiting if t.ranks in _extremes(waiting)}.values():
        trial.target.backend().check(trial.job)
    if waiting and study.target.is_slurm:
        waiting[0].target.backend().check(replace(waiting[0].job, module=TRAINER, fresh=True))
    if fresh and (old := study.set_aside()):
        say(f"the old study is now {short(old)}")

    tell(f"{len(trials)} jobs: {len(trials) - len(due)} measured, {len(due)} to do")
    code = _queued(study, due, waiting) if study.target.is_slurm else _in_turn(study, due)
    if any(trial.measurement for trial in trials):
        from ringleader.launcher.studies.scaling.output import publish

        say(f"\n{publish(study, trials)}")
    if code != Exit.USAGE and not all(trial.measurement for trial in trials):
        say("\nthe same command again collects the results, and does only what is missing")
    return code


def _extremes(trials: list[Trial]) -> tuple[int, int]:
    return min(trial.ranks for trial in trials), max(trial.ranks for trial in trials)


def _show(study: Study, due: list[Trial]) -> None:
    """Comments, and then each size's command or script."""
    sizes = {trial.ranks: trial for trial in reversed(due)}
    rows, hours = [["ranks", "batch", "jobs"]], [0.0, 0.0]
    for ranks, trial in sorted(sizes.items()):
        jobs = sum(other.ranks == ranks for other in due)
        rows.append([str(ranks), str(study.batch_size(ranks)), str(jobs)])
        if isinstance(backend := trial.target.backend(), Slurm):
            request = backend.request([trial.job])
            rows[0][3:] = ["nodes", "cost"]
            rows[-1] += [str(request.nodes), preflight.cost(request, request.time, jobs)]
            node_hours = (request.time or 0) / 3600 * request.nodes * jobs
            hours = [hours[0] + node_hours * request.gpus_per_node, hours[1] + node_hours]
    lines = [f"{study.mode} scaling, {study.warmup} + {study.steps} steps in each job"]
    lines += table(rows).splitlines()
    if study.target.is_slurm:
        lines.append(f"in all at most {hours[0]:,.2f} GPU-hours and {hours[1]:,.2f} node-hours")
    say("\n".join(f"# {line}" for line in lines))
    for _, trial in sorted(sizes.items()):
        say(trial.target.backend().render(trial.job).rstrip("\n"))


def _in_turn(study: Study, due: list[Trial]) -> Exit:
    failed: set[int] = set()
    for number, trial in enumerate(due, 1):
        if trial.ranks in failed:
            continue
        tell(f"job {number} of {len(due)}: {_label(trial)}")
        backend = trial.target.backend()
        assert isinstance(backend, Local)
        try:
            code = control.launch(trial.job, backend)
        except KeyboardInterrupt:
            return Exit.STOPPED
        finally:
            if trial.job.folder.path.exists():
                study.record_terms()
        if backend.signalled:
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
        control.launch(trial.job, trial.target.backend())
    if not study.target.wait:
        return Exit.FINISHED
    began = time.monotonic()
    try:
        for trial in due:
            while control.is_active(trial.job.folder):
                time.sleep(commands.polite_pause(time.monotonic() - began))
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
