"""Contenders that stay alive and take short turns, so that the machine's drift falls on all alike.

Each is a command that trains without end. It is stopped by a signal outside its turns, and its
steps are read from a page of shared memory, so it needs no clock of its own.
"""

import ctypes
import mmap
import os
import random
import signal
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from benchmarks.launching import LAUNCHER, ON_CPU
from ringleader.cluster.guard.heartbeat import Heartbeat

TURN, TURNS, BLOCKS = 0.4, 40, 10
_WARM_STEPS = 10
_COUNTER = "RINGLEADER_BENCH_COUNTER"


@dataclass(frozen=True)
class Command:
    """A peer, which counts its steps with `step_counter()`."""

    words: Sequence[str]
    variables: Mapping[str, str] = field(default_factory=lambda: ON_CPU)
    cores: Sequence[int] | None = None


class Run(Command):
    """The arguments of `ringleader run`, whose steps are read from a rank's heartbeat."""


def step_counter() -> Callable[[], None]:
    """For a peer: call the result after each step. The ranks' steps are averaged."""
    rank = os.environ.get("OMPI_COMM_WORLD_RANK", "0")
    path = Path(os.environ[_COUNTER], f"steps-{rank}")
    path.with_name(f"new-{rank}").write_bytes(bytes(8))
    steps = ctypes.c_int64.from_buffer(_mapped(path.with_name(f"new-{rank}").rename(path)))

    def count() -> None:
        steps.value += 1

    return count


class Contender:
    def __init__(self, command: Command, folder: Path) -> None:
        self.folder, self.seconds = folder, 0.0
        self._is_run = isinstance(command, Run)
        self._heartbeat: Heartbeat | None = None
        words = list(command.words)
        if self._is_run:
            # Others' turns would count as training, so no run saves by the clock unless told to.
            if not any(word.startswith("checkpoint.every=") for word in words):
                words.insert(1, "checkpoint.every=null")
            words = [*LAUNCHER, "run", *words, "--run-dir", str(folder / "run")]
        if command.cores is not None:
            words = ["taskset", "--cpu-list", ",".join(map(str, command.cores)), *words]
        variables = {**os.environ, **command.variables, _COUNTER: str(folder)}
        with (folder / "output").open("w") as log:
            self._process = psutil.Popen(
                words, env=variables, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
        self._family = [self._process]

    def steps(self) -> list[int]:
        """So far, by rank."""
        if not self._is_run:
            return [
                ctypes.c_int64.from_buffer(_mapped(x)).value for x in self.folder.glob("steps-*")
            ]
        for process in () if self._heartbeat else self._process.children(recursive=True):
            with suppress(OSError, ValueError):  # it is gone, or its page is not made yet
                for file in Path(f"/proc/{process.pid}/fd").iterdir():
                    if "ringleader-heartbeat" in os.readlink(file):
                        self._heartbeat = Heartbeat.from_buffer(_mapped(file))
        return [self._heartbeat.step] if self._heartbeat else []

    def wait_for(self, condition: Callable[[], bool]) -> None:
        while not condition():
            self.check()
            time.sleep(0.1)

    def check(self) -> None:
        if self._process.poll() is not None:
            printed = (self.folder / "output").read_text(errors="replace")
            raise SystemExit(f"a contender ended with code {self._process.returncode}:\n{printed}")

    def stop(self) -> None:
        """A guard stops before its rank and goes on after it, so it never sees that one stopped."""
        with suppress(psutil.NoSuchProcess):
            self._family = [self._process, *self._process.children(recursive=True)]
        _send(self._family, signal.SIGSTOP)

    @contextmanager
    def turn(self) -> Iterator[None]:
        _send(self._family[::-1], signal.SIGCONT)
        began = time.monotonic()
        yield
        _send(self._family, signal.SIGSTOP)
        self.seconds += time.monotonic() - began
        self.stop()  # and any process that it has started meanwhile
        self.check()

    def end(self) -> None:
        self.stop()
        _send(self._family[::-1], signal.SIGCONT)
        _send([self._process], signal.SIGTERM)
        _send(psutil.wait_procs(self._family, timeout=30)[1], signal.SIGKILL)


@contextmanager
def started(commands: Mapping[str, Command]) -> Iterator[dict[str, Contender]]:
    """All of them, past their first steps and stopped."""
    with tempfile.TemporaryDirectory(dir=".", prefix=".bench-") as folder, ExitStack() as stack:
        contenders = {}
        for number, (name, command) in enumerate(commands.items()):
            (own := Path(folder, str(number)).absolute()).mkdir()
            contenders[name] = one = Contender(command, own)
            stack.callback(one.end)
            one.wait_for(lambda one=one: min(one.steps(), default=0) >= _WARM_STEPS)
            one.stop()
        yield contenders


@dataclass(frozen=True)
class Rates:
    """Each contender's steps a second, in each block of turns."""

    blocks: Mapping[str, list[float]]

    def __getitem__(self, name: str) -> float:
        return statistics.mean(self.blocks[name])

    def ratio(self, name: str, other: str) -> tuple[float, float]:
        """With its standard error."""
        ratio = self[name] / self[other]
        pairs = zip(self.blocks[name], self.blocks[other], strict=True)
        residuals = [(own - ratio * theirs) / self[other] for own, theirs in pairs]
        return ratio, statistics.stdev(residuals) / len(residuals) ** 0.5

    def show(self, own: str, examples: int, targets: Mapping[str, float]) -> None:
        """A line for each: examples a second, and how many times as fast `own` is."""
        for name in self.blocks:
            line = f"  {name:<34}{self[name] * examples:>8,.0f} examples/s"
            if name != own:
                ratio, error = self.ratio(own, name)
                line += f"  {ratio:.2f} ± {error:.2f}"
                if target := targets.get(name):
                    line += f"  the target of {target} is {'met' if ratio >= target else 'missed'}"
            print(line, flush=True)


def race(commands: Mapping[str, Command]) -> Rates:
    with started(commands) as contenders:
        return _take_turns(contenders)


def _take_turns(contenders: Mapping[str, Contender]) -> Rates:
    """The order is drawn anew for each round. A first block warms up, and does not count."""
    blocks: dict[str, list[float]] = {name: [] for name in contenders}
    order = random.Random(0)
    for _ in range(1 + BLOCKS):
        before = {name: (statistics.mean(x.steps()), x.seconds) for name, x in contenders.items()}
        for _ in range(TURNS // BLOCKS):
            for one in order.sample(list(contenders.values()), len(contenders)):
                with one.turn():
                    time.sleep(TURN)
        for name, one in contenders.items():
            steps, seconds = before[name]
            blocks[name].append((statistics.mean(one.steps()) - steps) / (one.seconds - seconds))
    return Rates({name: rates[1:] for name, rates in blocks.items()})


def _mapped(path: Path) -> mmap.mmap:
    with path.open("r+b") as file:
        return mmap.mmap(file.fileno(), 0)


def _send(processes: Sequence[psutil.Process], number: int) -> None:
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)
