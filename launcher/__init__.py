"""Starting, following and stopping jobs. The names in `__all__` are the public API.

They load on first use, since the small processes of every launch import this package too.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ringleader.configs.errors import UsageError

if TYPE_CHECKING:
    from ringleader.launcher.api.public import Run, attach, run, submit

__all__ = ["Run", "UsageError", "attach", "run", "submit"]


def __getattr__(name: str) -> Any:
    if name in __all__:
        return getattr(import_module(f"{__name__}.api.public"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(__all__)
