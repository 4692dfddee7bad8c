"""Telling an example's own fault from that of the machine or the task, and saying so."""

import errno
from dataclasses import dataclass

from ringleader.cluster.guard.failures import RunFailure, summary
from ringleader.configs.errors import DataError, UsageError, WorkError
from ringleader.trainer.data.causes import causes
from ringleader.trainer.data.files.origins import unstaged
from ringleader.trainer.data.retrying import has_errno, passing_error

DECODER = "ringleader_decoder"  # the name of the operations that decode an image

_SHORTAGES = {errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.ENOSPC, errno.EDQUOT}


@dataclass(frozen=True)
class BadExample:
    split: str
    item: int  # its number among those stored, which stays when the files move
    name: str  # its file, or its index
    cause: str
    step: int = 0  # the one that first met it, or after which it was scored


@dataclass(frozen=True)
class Fault:
    """A row of a batch that holds a stand-in."""

    row: int
    stand_in: int  # a position
    example: BadExample
    error: Exception


def is_examples_own(error: BaseException) -> bool:
    """Whether any rank would meet it again at this example, so that passing over is repeatable."""
    if isinstance(error, UsageError) and not isinstance(error, DataError):
        return False
    if isinstance(error, RunFailure | WorkError | ImportError) or passing_error(error):
        return False
    return isinstance(error, Exception) and not any(map(_is_shortage, causes(error)))


def blaming_the_file(error: Exception) -> Exception:
    """What one of TensorFlow's image decoders refuses is damaged data, and no bug of the task."""
    if type(error).__name__ != "InvalidArgumentError" or DECODER not in str(error):
        return error
    own = DataError("cannot read the image: it is damaged, or has too many pixels")
    own.__context__, own.__suppress_context__ = error, True
    return own


def bad_example(split: str, item: int, name: str, error: Exception) -> BadExample:
    cause = str(error) if isinstance(error, DataError) else summary(error)
    return BadExample(split, item, printable(unstaged(name)), printable(unstaged(cause)))


def printable(text: str) -> str:
    """Lone surrogates, as in an undecodable file name, have no JSON form."""
    return text.encode(errors="backslashreplace").decode()


def bad_example_advice(allowance: int) -> str:
    return f"to skip it, raise tolerate.bad_examples (now {allowance})"


def with_remark(error: Exception, remark: str) -> Exception:
    """A DataError is shown without its notes."""
    if isinstance(error, UsageError):
        error.args = (f"{error}; {remark}",)
    else:
        error.add_note(remark)
    return error


def _is_shortage(error: BaseException) -> bool:
    exhausted = isinstance(error, MemoryError) or type(error).__name__ == "ResourceExhaustedError"
    return exhausted or has_errno(error, _SHORTAGES)
