"""Waiting out a passing I/O error. Workers import this, so it needs no TensorFlow."""

import errno
import os
import sys
import time
from collections.abc import Callable
from functools import wraps
from typing import ParamSpec, TypeVar

from ringleader.cluster.guard.failures import RunFailure, summary
from ringleader.configs.errors import WorkError
from ringleader.trainer.data.causes import causes

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

PATIENCE_SECONDS = 60.0
_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 5.0
_QUIET_SECONDS = 600.0  # after a warning

_PASSING = {
    getattr(errno, name)
    for name in (
        *("EIO", "ESTALE", "ETIMEDOUT", "EAGAIN", "EBUSY", "EINTR", "EREMOTEIO", "ECOMM"),
        *("ENOLINK", "ENOTCONN", "ESHUTDOWN", "ECONNABORTED", "ECONNREFUSED", "ECONNRESET"),
        *("EHOSTDOWN", "EHOSTUNREACH", "ENETDOWN", "ENETRESET", "ENETUNREACH"),
    )
    if hasattr(errno, name)
}
_PASSING_IN_TENSORFLOW = {"UnavailableError", "DeadlineExceededError", "AbortedError"}

_warned = -_QUIET_SECONDS


class Retry:
    """The attempts at one read."""

    def __init__(self) -> None:
        self._pause = _FIRST_PAUSE
        self.deadline = time.monotonic() + PATIENCE_SECONDS

    def wait(self, error: BaseException, what: str) -> None:
        """Pause before the next attempt, or fail if it is too late for one."""
        global _warned
        now = time.monotonic()
        if now >= self.deadline:
            raise RunFailure(
                "storage",
                f"reading {what} still fails after {PATIENCE_SECONDS:g} s of retries "
                f"({_cause(error)}); resume once the storage is back",
            )
        if now >= _warned + _QUIET_SECONDS:
            _warned = now
            print(
                f"warning: reading {what} failed ({_cause(error)}); trying again for up to "
                f"{PATIENCE_SECONDS:g} s",
                file=sys.stderr,
            )
        time.sleep(min(self._pause, self.deadline - now))
        self._pause = min(2 * self._pause, _LONGEST_PAUSE)


def retried(read: Callable[[], Result], what: str) -> Result:
    retry = None
    while True:
        try:
            return read()
        except Exception as error:
            if not passing_error(error):
                raise
            retry = retry or Retry()
            retry.wait(error, what)


def retrying(read: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """For a function that opens a data file, and does the same when it is called again."""

    @wraps(read)
    def with_retries(*arguments: Arguments.args, **named: Arguments.kwargs) -> Result:
        return retried(lambda: read(*arguments, **named), "a data file")

    return with_retries


def passing_error(error: BaseException) -> BaseException | None:
    """The I/O error behind it, if that is of a kind that may go away by itself."""
    if isinstance(error, RunFailure | WorkError):  # it has had its retries, or a worker has died
        return None
    return next(filter(_passes, causes(error)), None)


def has_errno(error: BaseException, numbers: set[int]) -> bool:
    if isinstance(error, OSError) and error.errno:
        return error.errno in numbers
    # TensorFlow keeps only the words, both of its own errors and of Python's.
    return _is_tensorflows(error) and any(os.strerror(number) in str(error) for number in numbers)


def _passes(error: BaseException) -> bool:
    if _is_tensorflows(error) and type(error).__name__ in _PASSING_IN_TENSORFLOW:
        return True
    return isinstance(error, TimeoutError | ConnectionError) or has_errno(error, _PASSING)


def _is_tensorflows(error: BaseException) -> bool:
    return type(error).__module__.startswith("tensorflow.")


def _cause(error: BaseException) -> str:
    found = passing_error(error) or error
    return getattr(found, "strerror", None) or summary(found)
