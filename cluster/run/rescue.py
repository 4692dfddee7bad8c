"""How the ranks and guards of a failing launch agree on who saves its last completed step.

MPI is of no use once a rank is gone, so they meet in a small folder, the board. Its files are
listed and never asked for by name, since NFS remembers for a while that a name was missing.
"""

import os
import shutil
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from ringleader.cluster.run.folder import RunFolder
from ringleader.cluster.run.records import Failure
from ringleader.configs.schema import WatchdogSettings

LOOK_SECONDS = 0.05
# If no rank has offered to save by then, none is left that could.
UNANSWERED_SECONDS = 6.0
MOST_TURNS = 3
_SHORTEST_BOUND = 30.0


def bound(limits: WatchdogSettings) -> float:
    """The seconds that a rescue may take in all."""
    return max(limits.timeout, _SHORTEST_BOUND)


def veto(failure: Failure) -> str | None:
    """Why no rank may save after this failure, if none may."""
    reasons = {"drift": "the ranks' weights differ", "busy": "another job has taken the run over"}
    return reasons.get(failure.kind)


def rescued_step(folder: RunFolder) -> int | None:
    """The step of a rescue that waits for the next rank 0, if it is ahead of the checkpoints."""
    steps = [step for rescue in folder.rescues() for step in rescue.checkpoint_steps()]
    ahead = steps and max(steps) > max(folder.checkpoint_steps(), default=-1)
    return max(steps) if ahead else None


class Notices:
    """What the board said at one moment."""

    def __init__(self, names: list[str]) -> None:
        def numbers(kind: str) -> set[int]:
            found = (name.removeprefix(f"{kind}-") for name in names)
            return {int(number) for number in found if number.isdecimal()}

        self.alarm = "alarm" in names
        self.expected = self.alarm or "expected" in names
        self.refused = "refused" in names
        self.saved = max(numbers("saved"), default=None)
        self.turns = len(numbers("turn"))
        self.out = numbers("out")
        tried = numbers("trying")
        self.failed = tried & self.out
        self.under_way = len(self.failed) < self.turns

    def is_over(self, ranks: int | None) -> bool:
        hopeless = len(self.failed) >= MOST_TURNS or len(self.out) == ranks
        return self.saved is not None or self.refused or hopeless


class RescueBoard:
    """No method raises: where the board cannot be written, no checkpoint can be either."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def read(self) -> Notices:
        try:
            return Notices(os.listdir(self._path))
        except OSError:
            return Notices([])

    def expect(self) -> None:
        """A rank may outlive its guard, and whoever cleans up after the launch should wait."""
        self._post("expected")

    def raise_alarm(self) -> bool:
        """Whether it is the first."""
        return self._post("alarm")

    def refuse(self, reason: str) -> None:
        """No rank's state can be trusted."""
        self._post("refused", reason)

    def drop_out(self, rank: int, reason: str = "") -> None:
        self._post(f"out-{rank}", reason)

    def take_turn(self, rank: int, seen: Notices) -> bool:
        """Of all that have `seen` no rescue under way, one gets the next turn."""
        return self._post(f"turn-{seen.turns}") and self._post(f"trying-{rank}")

    def announce(self, step: int) -> None:
        self._post(f"saved-{step}")

    def clear(self) -> None:
        """For a script that has caught its failure on every rank, and trains again."""
        shutil.rmtree(self._path, ignore_errors=True)

    def wait(
        self,
        ranks: int | None,
        seconds: float,
        pause: Callable[[float], object] = time.sleep,
    ) -> None:
        """Until the rescue is over, nobody has answered, or so many `seconds` have passed."""
        began = heard = time.monotonic()
        while not (notices := self.read()).is_over(ranks):
            now = time.monotonic()
            heard = now if notices.under_way else heard
            if now - began > seconds or now - heard > UNANSWERED_SECONDS:
                return
            pause(LOOK_SECONDS)

    def result(self) -> str | None:
        """For the verdict of a launch that is over."""
        notices = self.read()
        if notices.saved is not None:
            saved = f"step {notices.saved}, the last completed one, is saved"
            return saved if notices.saved else None
        if not notices.alarm:
            return None
        names = ["refused"] if notices.refused else [f"out-{x}" for x in sorted(notices.failed)]
        reason = "it took too long" if notices.under_way else "no rank was left to do it"
        for name in names[:1]:
            with suppress(OSError):
                reason = (self._path / name).read_text(errors="replace") or "the attempt failed"
        back = "the run goes back to its last checkpoint, if it has one"
        return f"the last completed step was not saved ({reason}), so {back}"

    def _post(self, name: str, text: str = "") -> bool:
        """Whether the notice is new. Its name counts even if a full disk has no room for text."""
        try:
            # Not with its parents, which would be a stray folder if the run has been renamed.
            for folder in (*self._path.parents[1::-1], self._path):
                folder.mkdir(exist_ok=True)
            (self._path / name).touch(exist_ok=False)
        except OSError:
            return False
        with suppress(OSError):
            (self._path / name).write_text(text, errors="replace")
        return True
