"""The errors that reach the user as one message, without a traceback.

Code acts on these types and on the kinds of failure in records, never on a message.
"""

import difflib
from collections.abc import Iterable


class UsageError(Exception):
    """Bad config or usage. The message says what is wrong, where, and what to do; exit code 2.

    In a rank whose training or scoring has begun, it becomes the failure `error` instead.
    """


class DataError(UsageError):
    """An example or a data file that cannot be used. In a job at work, the failure `data`."""


class ApiError(UsageError):
    """A script or a task has misused Ringleader's API.

    A task gets exit code 2 until its first batch is through, and then the failure `error`. A
    script, whose own work is out of sight, always gets that failure.
    """


class WorkError(Exception):
    """The launcher's own work has failed, and the message says why; exit code 1."""


def suggestion(word: str, choices: Iterable[str]) -> str:
    """The end of a message about an unknown name: the nearest right one, or else all of them."""
    known = sorted(choices)
    by_lower = {choice.lower(): choice for choice in known}
    if near := difflib.get_close_matches(word.lower(), by_lower, n=1):
        return f"did you mean {by_lower[near[0]]}?"
    return f"choose from {', '.join(known)}" if known else "there are none to choose from"
