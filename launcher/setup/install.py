"""What the commands ask about Horovod. Every `run` imports this, so the rest loads on demand."""

import os
import sys
from collections.abc import Callable
from pathlib import Path

from ringleader.configs.errors import UsageError
from ringleader.launcher.setup import installed


def setup(
    say: Callable[[str], None],
    *,
    source: Path | None = None,
    force: bool = False,
    gpu: bool | None = None,
    draw: bool = True,
) -> None:
    """Leaves this Python with a Horovod that has passed a 2-rank all-reduce.

    `gpu=None` means NCCL where there are a GPU and NVIDIA's libraries. `draw` shows a
    progress bar on a terminal; all other output goes to `say`.
    """
    from ringleader.launcher.setup.procedure import Procedure

    Procedure(say, source, force, gpu, draw).run()


def ensure(say: Callable[[str], None]) -> None:
    """Sets Horovod up if there is none at all and doing so would surprise nobody."""
    if installed.package_folder("horovod"):
        return
    if "SLURM_JOB_ID" in os.environ:
        raise UsageError(
            f"Horovod is not installed for {sys.executable}, and a Slurm job does not build it; "
            "run `ringleader setup` on the login node, or load the site's Horovod module"
        )
    if sys.prefix == sys.base_prefix:
        raise UsageError(
            f"Horovod is not installed for {sys.executable}, which is not in a virtual "
            "environment; run `ringleader setup` to install it there, or activate an environment"
        )
    say("This environment has no Horovod yet, so `ringleader setup` runs first.")
    setup(say, draw=False)
