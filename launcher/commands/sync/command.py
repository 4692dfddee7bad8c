"""`ringleader sync`."""

import os
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from enum import StrEnum
from pathlib import Path
from pkgutil import resolve_name
from typing import Annotated, Any

import typer

from ringleader.cluster.files import cache_folder, locked
from ringleader.cluster.protocol import Exit
from ringleader.cluster.run.folder import RunFolder
from ringleader.configs.errors import UsageError, WorkError
from ringleader.launcher.api import control
from ringleader.launcher.backends.polling import sharing_answers
from ringleader.launcher.commands.listing import find_folders
from ringleader.launcher.commands.sync.mirror import Mirror
from ringleader.launcher.commands.sync.source import LIVE, SourceRun, read_sources
from ringleader.launcher.commands.sync.tracker import TrackerClient, without_password
from ringleader.launcher.messages import say, tell
from ringleader.launcher.summary import program, short

WATCH_SECONDS = 30.0

# The clients read these as they are imported. The user's own values stand.
_CLIENT_DEFAULTS = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_LOGGING_LEVEL": "WARNING",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "3",  # its own 7 are four minutes of silence
    "WANDB_ERROR_REPORTING": "false",
}


class To(StrEnum):
    MLFLOW = "mlflow"
    WANDB = "wandb"


def sync(
    folders: Annotated[
        list[Path], typer.Argument(metavar="RUN...", help="Runs, or folders of runs.")
    ],
    to: Annotated[To, typer.Option(help="The tracker. Its own variables say where it is.")],
    watch: Annotated[bool, typer.Option("--watch", help="Go on until the runs end.")] = False,
) -> None:
    """Send runs' configs, curves, pictures and outcomes to MLflow or Weights & Biases.

    MLflow reads MLFLOW_TRACKING_URI and MLFLOW_EXPERIMENT_NAME. W&B reads WANDB_BASE_URL,
    WANDB_API_KEY, WANDB_PROJECT, WANDB_ENTITY and WANDB_MODE. If a run cannot be sent, the others
    still are, and the exit code is 1.
    """
    for folder in folders:
        if not _runs_in([folder]):
            problem = "holds no run" if folder.exists() else "does not exist"
            raise UsageError(f"{folder} {problem}; `ringleader runs` lists the runs")
    tracker = _connect(to)
    say(f"to {to}: {tracker.destination}")
    with _ended_like_ctrl_c(), closing(_Rounds(tracker)) as rounds:
        while rounds.run(_runs_in(folders)) and watch:
            time.sleep(WATCH_SECONDS)
    raise typer.Exit(Exit.FAILED if rounds.failed else Exit.FINISHED)


class _Rounds:
    """Goes over the runs, again and again. One run's trouble holds up no other."""

    def __init__(self, tracker: TrackerClient) -> None:
        self._tracker = tracker
        self._open: dict[str, Mirror] = {}  # by key, while a run is live
        self._sent: dict[Path, dict[str, Any]] = {}  # the status that was last sent
        self._live: set[Path] = set()
        self.failed: dict[Path, str] = {}

    def run(self, paths: list[Path]) -> bool:
        """Returns whether any run is live."""
        for path in self._live - set(paths):
            self._fail(path, "it is no longer there; sync it in its new place")
        self._live &= set(paths)
        with sharing_answers():
            for path in paths:
                try:
                    self._sync(path)
                    self.failed.pop(path, None)
                except Exception as error:  # a client raises those of its database or store too
                    self._fail(path, _in_words(error))
        return bool(self._live)

    def close(self) -> None:
        while self._open:
            self._open.popitem()[1].close()

    def _sync(self, path: Path) -> None:
        status = control.status(RunFolder(path), sparing=True)
        (self._live.add if status["state"] in LIVE else self._live.discard)(path)
        if path not in self._live and status == self._sent.get(path):
            return
        sources = list(read_sources(status))
        for number, source in enumerate(sources, 1):
            label = short(path) + f", fit {number}" * (len(sources) > 1)
            self._send(source, label, first=path not in self._sent)
        if not sources and path not in self._sent:
            say(f"{short(path)}: nothing to send, since no job has begun")
        self._sent[path] = status

    def _send(self, source: SourceRun, label: str, first: bool) -> None:
        mirror = self._open.pop(source.key, None) or Mirror(self._tracker, source.key)
        try:
            news = mirror.update(source)
            place = mirror.place
            if source.is_live:
                self._open[source.key] = mirror
        finally:
            if source.key not in self._open:
                mirror.close()
        if news or first:
            state = source.outcome["state"]
            say(f"{label} ({state}): {news or 'up to date'}; {place}")

    def _fail(self, path: Path, problem: str) -> None:
        if self.failed.get(path) != problem:
            tell(f"error: {short(path)} was not synced: {problem}")
        self.failed[path] = problem


def _runs_in(folders: list[Path]) -> list[Path]:
    roots = [Path(os.path.abspath(folder)) for folder in folders]
    found = [x for root in roots for x in find_folders(root, lambda x: RunFolder(x).is_run())]
    return list(dict.fromkeys(found))


def _connect(to: To) -> TrackerClient:
    os.environ.update(_CLIENT_DEFAULTS | dict(os.environ))
    try:
        make: Callable[[], TrackerClient] = resolve_name(f"{__package__}.to_{to}:{to.title()}")
    except ImportError as error:
        raise UsageError(
            f"--to {to} needs the `{to}` extra ({error}); in Ringleader's checkout, run "
            f"{program('pip')} install -c constraints.txt -e '.[{to}]'"
        ) from None
    try:
        with locked(cache_folder("sync", to)):  # it may make a database or an experiment
            return make()
    except UsageError:
        raise
    except Exception as error:
        raise WorkError(f"cannot use {to}: {_in_words(error)}") from None


def _in_words(error: Exception) -> str:
    return " ".join(without_password(str(error)).split())[:600] or type(error).__name__


@contextmanager
def _ended_like_ctrl_c() -> Iterator[None]:
    """So that the trackers' runs are closed."""
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)
