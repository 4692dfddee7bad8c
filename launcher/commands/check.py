"""`ringleader check`: all that can be known about a config without training."""

from typing import Annotated

import typer

from ringleader.cluster.requests import CheckQuestion
from ringleader.cluster.run.resume_rules import refuse_other_mathematics
from ringleader.launcher.ask import ask
from ringleader.launcher.commands.options import ConfigName, Overrides
from ringleader.launcher.jobs.job import training_job
from ringleader.launcher.messages import say, table, tell
from ringleader.launcher.summary import short


def check(
    config: ConfigName,
    overrides: Overrides = None,
    ranks: Annotated[int, typer.Option("-n", "--ranks", min=1, help="For this many ranks.")] = 1,
) -> None:
    """Check a config, its task and its data, without training."""
    job = training_job(config, overrides or [], None)
    settings, train = job.loaded.config, job.loaded.config.train
    job.loaded.check_task_file()
    job.loaded.check_ranks(ranks)
    refuse_other_mathematics(job.folder, settings)
    found = ask(CheckQuestion(job.source, ranks, job.folder.path))
    rows = [("task", settings.task)]
    if found.examples:
        counts = ", ".join(f"{count:,} {split}" for split, count in found.examples.items())
        steps = f" ({found.steps:,} steps)" if train.length.unit == "epochs" else ""
        rows += [
            ("model", f"{found.parameters:,} trainable parameters"),
            ("examples", counts),
            ("length", f"{train.length}{steps}, in batches of {train.batch_size}"),
        ]
    rows += [("not checked", text) for text in found.unchecked]
    for text in found.warnings:
        tell(f"warning: {text}")
    say(table([*rows, ("run folder", short(job.folder.path))]))
    say(f"{job.source[0]} is ready to run")
