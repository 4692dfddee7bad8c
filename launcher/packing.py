"""Having the trainer pack data into a hidden folder, which takes its name only once complete."""

import glob
import json
import os
import shutil
import signal
import sys
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from rich.filesize import decimal
from rich.live import Live
from rich.text import Text

from ringleader.cluster.protocol import Exit
from ringleader.cluster.run.folder import sync
from ringleader.configs.errors import UsageError
from ringleader.configs.units import counted
from ringleader.launcher.ask import ask
from ringleader.launcher.console import is_terminal, say, table


def pack(source: Path, target: Path, settings: Mapping[str, object]) -> None:
    if not source.exists() and glob.escape(str(source)) == str(source):
        raise UsageError(f"{os.path.abspath(source)} does not exist")
    with _staged(target) as folder, _progress(folder):
        request = {"source": str(source), "target": str(folder), **settings}
        done = ask("pack", [json.dumps(request), str(os.getpid())])
    classes = f" in {done['classes']} classes" if done["classes"] else ""
    shards = counted(done["shards"], "shard")
    say(f"packed {done['records']:,} {done['kind']}{classes} as {shards} in {target}")
    rows = [(name, how, decimal(old), decimal(new)) for name, how, old, new in done["sizes"]]
    say(table([("", "stored as", "before", "after"), *rows]))
    say(f"read it with Data.from_pack({str(target)!r})")


@contextmanager
def _staged(target: Path) -> Iterator[Path]:
    real = Path(os.path.realpath(target))
    taken = UsageError(f"{target} already exists; choose a new folder, or remove this one first")
    if real.exists() and (not real.is_dir() or any(real.iterdir())):
        raise taken
    folder = real.with_name(f".{real.name[:200]}.partial-{uuid.uuid4().hex[:8]}")
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is not signal.SIG_IGN:  # as under nohup
            signal.signal(number, lambda *_: sys.exit(Exit.STOPPED))
    try:
        folder.mkdir(parents=True)
    except OSError as error:
        raise UsageError(f"cannot make a folder in {real.parent}: {error.strerror}") from None
    try:
        yield folder
        for path in (*folder.iterdir(), folder):
            sync(path)
        try:
            folder.rename(real)  # fails if anything was put there meanwhile
        except OSError:
            if real.exists():
                raise taken from None
            raise
        sync(real.parent)
    finally:
        shutil.rmtree(folder, ignore_errors=True)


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
