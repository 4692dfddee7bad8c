"""What a process that runs a Task knows before it imports one. A script's process has none."""

from pathlib import Path

_run_dir: Path | None = None


def begin(run_dir: Path) -> None:
    """The tasks that are made from now on work for this run."""
    global _run_dir
    _run_dir = run_dir.absolute()


def end() -> None:
    global _run_dir
    _run_dir = None


def run_dir() -> Path | None:
    return _run_dir
