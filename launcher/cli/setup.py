"""The command that prepares a machine."""

from pathlib import Path
from typing import Annotated

import typer

from ringleader.configs.errors import UsageError

commands = typer.Typer()


@commands.command(rich_help_panel="Prepare")
def setup(
    source: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Horovod's source release; no network needed."),
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace the installed Horovod.")] = False,
    gpu: Annotated[
        bool | None, typer.Option("--gpu/--cpu", help="Build with NCCL.", show_default="if found")
    ] = None,
    cuda_arch: Annotated[
        str, typer.Option(metavar="80,90", help="Compute capabilities, where there is no GPU.")
    ] = "",
) -> None:
    """Build Horovod for this TensorFlow and MPI, and prove that it works."""
    from ringleader.launcher.console import say
    from ringleader.launcher.horovod.install import setup

    words = cuda_arch.replace(".", "").replace(",", " ").split()
    if not all(word.isdecimal() for word in words):
        raise UsageError(f"--cuda-arch takes compute capabilities such as 80,90, not {cuda_arch!r}")
    setup(say, source=source, force=force, gpu=gpu, cuda_arch=[int(word) for word in words])
