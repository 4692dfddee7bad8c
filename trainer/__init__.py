"""One rank of a training run. The names in `__all__` are the public API; the rest may change.

They load on first use, because a rank must take its cores and its GPU before TensorFlow starts.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ringleader.configs.errors import UsageError
    from ringleader.trainer.data.dataset import Data
    from ringleader.trainer.data.sources.array_files import read_idx, read_numpy
    from ringleader.trainer.data.sources.table import read_table
    from ringleader.trainer.dropin.callback import RunCallback
    from ringleader.trainer.dropin.fit import distribute
    from ringleader.trainer.dropin.session import init, rank, size
    from ringleader.trainer.dropin.sharding import shard
    from ringleader.trainer.dropin.tape import average, average_gradients, broadcast, lockstep
    from ringleader.trainer.metrics import WholeSet
    from ringleader.trainer.task import Objective, Output, Task
    from ringleader.trainer.whole_set import auc, f_scores

__all__ = [
    "Data",
    "Objective",
    "Output",
    "RunCallback",
    "Task",
    "UsageError",
    "WholeSet",
    "auc",
    "average",
    "average_gradients",
    "broadcast",
    "distribute",
    "f_scores",
    "init",
    "lockstep",
    "rank",
    "read_idx",
    "read_numpy",
    "read_table",
    "shard",
    "size",
]

_MODULES = {
    "Data": "data.dataset",
    "Objective": "task",
    "Output": "task",
    "RunCallback": "dropin.callback",
    "Task": "task",
    "UsageError": "failures",
    "WholeSet": "metrics",
    "auc": "whole_set",
    "average": "dropin.tape",
    "average_gradients": "dropin.tape",
    "broadcast": "dropin.tape",
    "distribute": "dropin.fit",
    "f_scores": "whole_set",
    "init": "dropin.session",
    "lockstep": "dropin.tape",
    "rank": "dropin.session",
    "read_idx": "data.sources.array_files",
    "read_numpy": "data.sources.array_files",
    "read_table": "data.sources.table",
    "shard": "dropin.sharding",
    "size": "dropin.session",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return list(__all__)
