"""Rank 0's lines for the person who is watching."""

import json
import os
import sys
import time
from collections.abc import Mapping

from ringleader.cluster import protocol

_BAR_SECONDS = 0.2
_LINE_SECONDS = 2.0


def format_scores(scores: Mapping[str, float]) -> str:
    return "  ".join(f"{name} {value:.4g}" for name, value in scores.items())


class Console:
    def __init__(self) -> None:
        self._has_bar = protocol.PROGRESS in os.environ
        self._next_bar = self._next_line = 0.0
        self._latest = ""

    def say(self, text: str) -> None:
        print(text, flush=True)

    def training(self, line: str, short: str) -> None:
        """A log window. The rank's log gets every one, the console as many as can be read."""
        self._latest = short
        shown = not self._has_bar and time.monotonic() > self._next_line
        if shown:
            self._next_line = time.monotonic() + _LINE_SECONDS
        print(line, file=sys.stdout if shown else sys.stderr, flush=True)

    def progress(self, step: int, fraction: float) -> None:
        if self._has_bar and (time.monotonic() > self._next_bar or fraction >= 1):
            self._next_bar = time.monotonic() + _BAR_SECONDS
            event = {"step": step, "fraction": fraction, "text": self._latest}
            self.say(protocol.PROGRESS_MARK + json.dumps(event))
