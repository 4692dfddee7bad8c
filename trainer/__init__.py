"""One rank of a training run. The names in `__all__` are the public API; the rest may change.

They load on first use, because a rank must take its cores and its GPU before TensorFlow starts.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ringleader.configs.errors import UsageError
    from ringleader.trainer.data.dataset import Data
    from ringleader.trainer.data.files.arrays import read_idx, read_numpy
    from ringleader.trainer.data.files.table import read_table
    from ringleader.trainer.dropin.fit.callback import RunCallback
    from ringleader.trainer.dropin.fit.distribute import distribute
    from ringleader.trainer.dropin.session import init, rank, size
    from ringleader.trainer.dropin.sharding import shard
    from ringleader.trainer.dropin.tape import average, average_gradients, broadcast, lockstep
    from ringleader.trainer.scores.metrics import WholeSet
    from ringleader.trainer.scores.whole_set import auc, f_scores
    from ringleader.trainer.task import Objective, Output, Task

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
    "RunCallback": "dropin.fit.callback",
    "Task": "task",
    "UsageError": "process.failures",
    "WholeSet": "scores.metrics",
    "auc": "scores.whole_set",
    "average": "dropin.tape",
    "average_gradients": "dropin.tape",
    "broadcast": "dropin.tape",
    "distribute": "dropin.fit.distribute",
    "f_scores": "scores.whole_set",
    "init": "dropin.session",
    "lockstep": "dropin.tape",
    "rank": "dropin.session",
    "read_idx": "data.files.arrays",
    "read_numpy": "data.files.arrays",
    "read_table": "data.files.table",
    "shard": "dropin.sharding",
    "size": "dropin.session",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return list(__all__)
