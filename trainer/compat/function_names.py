"""Names for traced functions that are the same in every process.

TensorFlow ends each name with a count of all the tensors that the process has made, which a resume
changes. The names are part of the key under which XLA's compiled code is kept.
"""

import re
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from itertools import count

from tensorflow.python.eager.polymorphic_function import concrete_function
from tensorflow.python.ops import control_flow_util_v2

_NAMERS = {
    concrete_function: ("_inference_name", "_forward_name", "_backward_name"),
    control_flow_util_v2: ("unique_fn_name", "unique_grad_fn_name"),
}
_endings: ContextVar[Iterator[str] | None] = ContextVar("endings", default=None)
_uses: Counter[int] = Counter()


@contextmanager
def named_after(describe: Callable[[], str]) -> Iterator[None]:
    """What this thread traces in the block is numbered by the description and its earlier uses."""
    _install()
    token = _endings.set(_numbers(describe))
    try:
        yield
    finally:
        _endings.reset(token)


def _numbers(describe: Callable[[], str]) -> Iterator[str]:
    digest = zlib.crc32(describe().encode())
    _uses[digest] += 1  # so no two functions of a process ever share a name
    start = f"{digest}_{_uses[digest]}"
    yield from (f"{start}_{number}" for number in count())


def _renumbered(namer: Callable[..., str]) -> Callable[..., str]:
    def name(*parts: str) -> str:
        own, endings = namer(*parts), _endings.get()
        return re.sub(r"\d+$", next(endings), own) if endings else own

    return name


@cache
def _install() -> None:
    for module, names in _NAMERS.items():
        for name in vars(module).keys() & names:
            setattr(module, name, _renumbered(getattr(module, name)))
