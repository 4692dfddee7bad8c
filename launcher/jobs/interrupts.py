"""The user's wish to stop a job that the launcher is following."""

import signal
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

_REASONS = {
    signal.SIGINT: "Ctrl-C",
    signal.SIGTERM: "SIGTERM to the launcher",
    signal.SIGHUP: "the terminal was closed",
}


class Interrupts:
    def __init__(self) -> None:
        self._caught: list[signal.Signals] = []

    @property
    def reason(self) -> str | None:
        return _REASONS[self._caught[0]] if self._caught else None

    @property
    def insistent(self) -> bool:
        """Whether Ctrl-C came twice."""
        return self._caught.count(signal.SIGINT) > 1

    @contextmanager
    def catching(self, numbers: Iterable[signal.Signals] = _REASONS) -> Iterator[None]:
        self._caught.clear()
        before = {number: signal.getsignal(number) for number in numbers}
        for number, handler in before.items():
            if number != signal.SIGHUP or handler != signal.SIG_IGN:  # as under nohup
                signal.signal(number, lambda n, _: self._caught.append(signal.Signals(n)))
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)
