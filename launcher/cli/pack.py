"""The command that writes data sets as indexed shards."""

from pathlib import Path
from typing import Annotated

import typer

commands = typer.Typer()


@commands.command(rich_help_panel="Prepare")
def pack(
    source: Annotated[
        Path, typer.Argument(help="Images (a folder, .txt list or .csv table), or HDF5 recordings.")
    ],
    target: Annotated[Path, typer.Argument(help="A new folder, for Data.from_pack to read.")],
    short_side: Annotated[
        int | None, typer.Option(min=1, metavar="PIXELS", help="Shrink larger images to this.")
    ] = None,
    quality: Annotated[int, typer.Option(min=1, max=100, help="Of the JPEGs that it makes.")] = 95,
    lossless: Annotated[
        list[str] | None,
        typer.Option(metavar="PATTERN", help="Files or datasets to store as PNG; repeatable."),
    ] = None,
    bgr: Annotated[
        list[str] | None,
        typer.Option(metavar="PATTERN", help="Datasets recorded blue first; repeatable."),
    ] = None,
    labels: Annotated[bool, typer.Option(help="Keep the images' labels.")] = True,
    shard_mb: Annotated[int, typer.Option(min=1, help="The size at which a shard is full.")] = 128,
) -> None:
    """Write images or HDF5 recordings as indexed TFRecord shards."""
    from ringleader.launcher.packing import pack

    settings = {
        "short_side": short_side,
        "quality": quality,
        "lossless": lossless or [],
        "bgr": bgr or [],
        "labels": labels,
        "shard_bytes": shard_mb * 10**6,
    }
    pack(source, target, settings)
