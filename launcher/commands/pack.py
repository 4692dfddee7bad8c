"""`ringleader pack`: the folder takes its name only once it is complete."""

import glob
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Annotated

import typer
from rich.filesize import decimal
from rich.live import Live
from rich.text import Text

from ringleader.cluster.files import atomic_path, sync
from ringleader.cluster.protocol import Exit
from ringleader.cluster.requests import PackQuestion
from ringleader.configs.errors import UsageError
from ringleader.configs.units import counted
from ringleader.launcher.ask import ask
from ringleader.launcher.console import is_terminal
from ringleader.launcher.messages import say, table


def pack(
    source: Annotated[
        Path,
        typer.Argument(help="Images (a folder, list or table), or HDF5 recordings, one per file."),
    ],
    target: Annotated[
        Path, typer.Argument(help="A new or empty folder, for Data.from_pack to read.")
    ],
    short_side: Annotated[
        int | None, typer.Option(min=1, metavar="PIXELS", help="Shrink images to this short side.")
    ] = None,
    quality: Annotated[
        int,
        typer.Option(
            min=1, max=100, help="JPEG quality. A JPEG that needs no change is copied as it is."
        ),
    ] = 95,
    lossless: Annotated[
        list[str] | None,
        typer.Option(
            metavar="PATTERN",
            help="Files or datasets to store as PNG, or unchanged if 16-bit; repeatable.",
        ),
    ] = None,
    bgr: Annotated[
        list[str] | None,
        typer.Option(metavar="PATTERN", help="HDF5 datasets in BGR order; repeatable."),
    ] = None,
    labels: Annotated[bool, typer.Option(help="Keep the images' labels.")] = True,
    shard_mb: Annotated[int, typer.Option(min=1, help="The size of each shard, in MB.")] = 128,
) -> None:
    """Convert images or HDF5 recordings to TFRecord shards, for faster data loading."""
    if not source.exists() and glob.escape(str(source)) == str(source):
        raise UsageError(f"{os.path.abspath(source)} does not exist")
    with _exiting_on_signals(), _staged(target) as folder, _progress(folder):
        patterns = tuple(lossless or ()), tuple(bgr or ())
        asked = source, folder, os.getpid(), quality, shard_mb * 10**6, labels, short_side
        done = ask(PackQuestion(*asked, *patterns))
    classes = f" in {done.classes} classes" if done.classes else ""
    shards = counted(done.shards, "shard")
    say(f"packed {done.records:,} {done.kind}{classes} as {shards} in {target}")
    rows = [(name, how, decimal(old), decimal(new)) for name, how, old, new in done.sizes]
    say(table([("", "stored as", "before", "after"), *rows]))
    say(f"read it with Data.from_pack({str(target)!r})")


@contextmanager
def _staged(target: Path) -> Iterator[Path]:
    real = Path(os.path.realpath(target))

    def refuse_if_taken() -> None:
        if real.exists() and (not real.is_dir() or any(real.iterdir())):
            remedy = "choose a new folder, or remove this one first"
            raise UsageError(f"{target} already exists; {remedy}")

    refuse_if_taken()
    try:
        with atomic_path(real, shared=True) as folder:
            folder.mkdir()
            yield folder
    except OSError as error:
        refuse_if_taken()  # the rename fails if anything was put there meanwhile
        raise UsageError(f"cannot make a folder in {real.parent}: {error.strerror}") from None
    sync(real.parent)


@contextmanager
def _exiting_on_signals() -> Iterator[None]:
    """Their default action would leave the hidden folder behind."""
    with ExitStack() as undo:
        for number in (signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) is signal.SIG_DFL:  # not under nohup, nor a caller's own
                signal.signal(number, lambda *_: sys.exit(Exit.STOPPED))
                undo.callback(signal.signal, number, signal.SIG_DFL)
        yield


@contextmanager
def _progress(folder: Path) -> Iterator[None]:
    def written() -> Text:
        size = 0
        with suppress(OSError):
            size = sum(path.stat().st_size for path in folder.glob("*.tfrecord"))
        return Text(f"packing: {decimal(size)} written")

    if is_terminal(sys.stdout):
        with Live(get_renderable=written, refresh_per_second=1, transient=True):
            yield
    else:
        yield
