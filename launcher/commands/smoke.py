"""`--smoke`: all that a config does, in a few steps, in a throwaway folder."""

import json
import secrets
import shutil
from collections.abc import Sequence
from dataclasses import replace

from ringleader.cluster.protocol import Exit
from ringleader.cluster.run.ownership import without_empty_parents
from ringleader.configs.loader import load
from ringleader.configs.schema import Config
from ringleader.launcher.commands.follow import run_job
from ringleader.launcher.jobs.job import training_job
from ringleader.launcher.messages import say
from ringleader.launcher.summary import short
from ringleader.launcher.target import Target

STEPS = 4


def smoke(config: str, overrides: Sequence[str], target: Target, dry_run: bool) -> Exit:
    loaded = load(config, overrides)
    loaded.check_task_file()
    # Among the runs and not in /tmp, which other nodes do not see.
    path = loaded.runs / f".smoke-{secrets.token_hex(4)}"
    job = training_job(config, [*overrides, *shortened(loaded.config)], str(path))
    with without_empty_parents(job.folder.path):
        code = run_job(replace(job, throwaway=True), replace(target, wait=True), dry_run)
        if code == Exit.FAILED:
            say(f"the smoke test failed; its folder is kept as {short(job.folder.path)}")
        elif not dry_run:
            shutil.rmtree(path, ignore_errors=True)
            if code == Exit.FINISHED:
                say("the smoke test passed, and its folder was removed")
    return code


def shortened(config: Config) -> list[str]:
    """Overrides that bring forward whatever the config would ever do, and add nothing."""
    intervals = {
        "log.histograms": config.log.histograms,
        "log.pictures": config.log.pictures,
        "validate.every": config.validation.every,
        "test.every": config.test.every,
        "checkpoint.every": config.checkpoint.every,
        "checkpoint.keep_every": config.checkpoint.keep_every,
    }
    few = 2 * (config.validation.batch_size or config.train.batch_size)
    settings: dict[str, object] = {key: 2 for key, every in intervals.items() if every}
    settings |= {
        "train.length": STEPS,
        "log.every": 1,
        "validate.target": "null",
        "validate.examples": min(few, config.validation.examples or few),
        "test.examples": min(few, config.test.examples or few),
        "resources.max_restarts": 0,
    }
    if config.validation.patience:
        settings["validate.patience"] = STEPS
    if frozen := [pattern for pattern, until in config.train.freeze.items() if until.amount]:
        settings["train.freeze"] = json.dumps(dict.fromkeys(frozen, 2))
    if config.log.profile:
        settings["log.profile"] = "{after: 1, steps: 1}"
    if config.init_from and config.init_from.step:
        settings["init_from.step"] = "false"  # or the few steps would be over before they began
    return [f"{key}={value}" for key, value in settings.items()]
