"""`ringleader check`: all that can be known about a config without training."""

from ringleader.cluster.run.standing import refuse_other_mathematics
from ringleader.launcher.ask import ask
from ringleader.launcher.console import say, table, tell
from ringleader.launcher.jobs.job import Job
from ringleader.launcher.summary import short


def check(job: Job, ranks: int) -> None:
    config = job.loaded.config
    job.loaded.check_task_file()
    job.loaded.check_ranks(ranks)
    refuse_other_mathematics(job.folder, config)
    found = ask("check", [*job.source, "--ranks", str(ranks), "--run-dir", str(job.folder.path)])
    rows = [("task", config.task)]
    if "examples" in found:
        counts = ", ".join(f"{count:,} {split}" for split, count in found["examples"].items())
        steps = f" ({found['steps']:,} steps)" if config.train.length.unit == "epochs" else ""
        rows += [
            ("model", f"{found['parameters']:,} trainable parameters"),
            ("examples", counts),
            ("length", f"{config.train.length}{steps}, in batches of {config.train.batch_size}"),
        ]
    rows += [("not checked", text) for text in found["unchecked"]]
    for text in found.get("warnings", ()):
        tell(f"warning: {text}")
    say(table([*rows, ("run folder", short(job.folder.path))]))
    say(f"{job.source[0]} is ready to run")
