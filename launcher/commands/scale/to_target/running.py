"""The cost of a study's trainings, their checks, and starting those that are due."""

from collections.abc import Sequence
from dataclasses import replace

from ringleader.cluster.protocol import Exit
from ringleader.cluster.requests import CheckQuestion
from ringleader.configs.units import counted
from ringleader.launcher.api.launch import launch_many, needs_work
from ringleader.launcher.ask import ask
from ringleader.launcher.backends.registry import backend_for, scheduler_for
from ringleader.launcher.commands.follow import run_in_turn
from ringleader.launcher.commands.scale.to_target.notes import notes
from ringleader.launcher.commands.scale.to_target.rounding import duration, number
from ringleader.launcher.commands.scale.to_target.trainings import TargetRun, Trainings
from ringleader.launcher.messages import say, tell


def cost(trainings: Trainings, due: Sequence[TargetRun], timed: bool) -> list[str]:
    """What will be trained, the most that it costs, and what the settings mean for it."""
    design, ranks = trainings.design, trainings.smallest.ranks
    sizes = ", ".join(map(str, design.batch_sizes))
    lines = [
        f"{counted(len(trainings.runs), 'training')} to {design.metric} {design.value:g} or "
        f"{'more' if design.mode == 'max' else 'less'}, {len(due)} to do: batch sizes {sizes} "
        f"with {counted(design.seeds, 'seed')}, each on {counted(ranks, 'rank')}"
    ]
    if not due:
        return lines
    first = design.batch_sizes[0]
    every = f"every {trainings.validation_interval(first)} at batch size {first}"
    extra = f"start-up and validation ({every}) come on top"
    lines += [bound(trainings, due, timed), extra]
    if trainings.target.queued:
        quote = scheduler_for(trainings.target).quote(replace(due[0].job, fresh=True), len(due))
        lines.append(f"by their time limits, the trainings take {quote.cost}")
    return [*lines, *notes(trainings)]


def bound(trainings: Trainings, due: Sequence[TargetRun], timed: bool) -> str:
    """If no run reaches the target. `timed`: use the step time, if that has been measured."""
    train, ranks = trainings.study.loaded.config.train, trainings.smallest.ranks
    measured = trainings.smallest.measurement if timed else None
    in_steps = train.length.unit == "steps"
    runs = sum(run.batch_size / train.batch_size for run in due) if in_steps else len(due)
    total = float(train.length.amount) * runs * (train.batch_size if in_steps else 1)
    text = f"the trainings cost at most {number(total)} {'examples' if in_steps else 'epochs'}"
    text += f", {number(runs)} times the config's own run"
    if measured and measured.examples:
        steps = total * (1 if in_steps else measured.examples) / measured.batch_size
        hours = steps * max(rank.step for rank in measured.ranks) / 3600
        unit = "GPU" if measured.device == "gpu" else "rank"
        text += f": about {duration(hours)} and {number(hours * ranks)} {unit}-hours"
    return text


def check(trainings: Trainings, due: Sequence[TargetRun], fresh: bool) -> None:
    """An unknown metric or a missing split must show before the timed jobs take their turn."""
    for run in () if fresh else due:
        needs_work(run.job)
    by_size = sorted(due, key=lambda run: -run.batch_size)
    largest, *others = (replace(run.job, fresh=fresh) for run in by_size)
    backend = backend_for(trainings.target)
    if trainings.target.queued:
        backend.check(largest, *others)
    else:
        backend.check(largest)
        ask(CheckQuestion(largest.source, trainings.smallest.ranks, partial=True))


def render(trainings: Trainings, due: Sequence[TargetRun]) -> str:
    limit = len(due) if trainings.target.queued else None
    return backend_for(trainings.target).render(*(x.job for x in due), limit=limit).rstrip("\n")


def submit(trainings: Trainings, due: Sequence[TargetRun]) -> None:
    """As one job array. Nothing in them is timed, so they may run side by side."""
    trainings.design.record(trainings.study)
    if due:
        say(f"\n{counted(len(due), 'training')}:")
        list(launch_many((run.job for run in due), backend_for(trainings.target), len(due)))


def in_turn(trainings: Trainings, due: Sequence[TargetRun]) -> Exit:
    trainings.design.record(trainings.study)
    failed: set[int] = set()
    for place, run in enumerate(due, 1):
        if run.batch_size in failed:
            continue
        tell(f"\ntraining {place} of {len(due)}: {run.label}")
        code = run_in_turn(run.job, trainings.target)
        if code not in (Exit.FINISHED, Exit.FAILED):
            return code
        if not run.is_over():  # to diverge is a result, and no failure
            failed.add(run.batch_size)
    return Exit.FAILED if failed else Exit.FINISHED
