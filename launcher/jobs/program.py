"""What can be checked of a user's own command before it starts."""

import os
import shutil
import sys

from ringleader.configs.command import PythonCall
from ringleader.configs.errors import UsageError
from ringleader.launcher.console import tell
from ringleader.launcher.horovod.installed import has_silent_keras_fault
from ringleader.launcher.jobs.job import Job


def check_command(job: Job, runs_here: bool = True) -> None:
    """`runs_here`: the ranks get this very environment, and not a site's own."""
    command = job.loaded.config.command
    call, name = PythonCall.parse(command), command[0]
    if call and call.kind == "file" and not (job.directory / call.target).exists():
        raise UsageError(f"there is no file {call.target}")
    if not runs_here:
        tell(f"not checked: whether the site's environment has {name}, and its Horovod")
        return
    folders = os.pathsep.join([os.path.dirname(sys.executable), os.environ.get("PATH", "")])
    if not shutil.which(str(job.directory / name) if "/" in name else name, path=folders):
        hint = f"; did you mean `python {name}`?" if name.endswith(".py") else ""
        raise UsageError(f"{name} is not a program that can be run{hint}")
    if has_silent_keras_fault():
        tell(
            "warning: with this Horovod, hvd.DistributedOptimizer does not average on Keras 3, and "
            "each rank silently trains its own model; use ringleader.trainer.distribute, or build "
            "a mended Horovod with `ringleader setup --force`"
        )
