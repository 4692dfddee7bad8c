"""`ringleader setup`."""

from pathlib import Path
from typing import Annotated

import typer

from ringleader.configs.errors import UsageError
from ringleader.launcher.messages import say
from ringleader.launcher.setup import install


def setup(
    source: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Build offline from this copy of horovod-0.28.1.tar.gz."),
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace the installed Horovod.")] = False,
    gpu: Annotated[
        bool | None,
        typer.Option(
            "--gpu/--cpu",
            help="Build for NVIDIA GPUs with NCCL, or for CPUs only.",
            show_default="--gpu if this host has a GPU",
        ),
    ] = None,
    # A GPU build is for all kinds of GPU, so this says no more than --gpu.
    cuda_arch: Annotated[str, typer.Option(hidden=True)] = "",
) -> None:
    """Build Horovod for this TensorFlow and MPI, and test it with an all-reduce."""
    if cuda_arch and gpu is False:
        raise UsageError("--cuda-arch is for a GPU build; leave it out, or ask for --gpu")
    install.setup(say, source=source, force=force, gpu=True if cuda_arch else gpu)
