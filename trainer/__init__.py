"""One rank of a training run. The names in `__all__` are the public API; the rest may change.

They load on first use, because a rank must take its cores and its GPU before TensorFlow starts.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ringleader.configs.errors import DataError, UsageError

if TYPE_CHECKING:
    from ringleader.trainer.data.dataset import Data
    from ringleader.trainer.data.files.arrays import read_idx, read_numpy
    from ringleader.trainer.data.files.tables.reading import read_table
    from ringleader.trainer.data.images.crops import central_crop, random_crop
    from ringleader.trainer.data.images.decoding import decode_image
    from ringleader.trainer.evaluation.whole_set import auc, f_scores
    from ringleader.trainer.keras_adapter.fit.callback import RunCallback
    from ringleader.trainer.keras_adapter.fit.distribute import distribute
    from ringleader.trainer.keras_adapter.session import rank, size
    from ringleader.trainer.keras_adapter.sharding import shard
    from ringleader.trainer.keras_adapter.startup import init
    from ringleader.trainer.keras_adapter.tape import (
        average,
        average_gradients,
        broadcast,
        lockstep,
    )
    from ringleader.trainer.task import Objective, Output, Task, WholeBatch, WholeSet

__all__ = [
    "Data",
    "DataError",
    "Objective",
    "Output",
    "RunCallback",
    "Task",
    "UsageError",
    "WholeBatch",
    "WholeSet",
    "auc",
    "average",
    "average_gradients",
    "broadcast",
    "central_crop",
    "decode_image",
    "distribute",
    "f_scores",
    "init",
    "lockstep",
    "random_crop",
    "rank",
    "read_idx",
    "read_numpy",
    "read_table",
    "shard",
    "size",
]

_MODULES = {
    "data.dataset": ("Data",),
    "data.files.arrays": ("read_idx", "read_numpy"),
    "data.files.tables.reading": ("read_table",),
    "data.images.crops": ("central_crop", "random_crop"),
    "data.images.decoding": ("decode_image",),
    "evaluation.whole_set": ("auc", "f_scores"),
    "keras_adapter.fit.callback": ("RunCallback",),
    "keras_adapter.fit.distribute": ("distribute",),
    "keras_adapter.session": ("rank", "size"),
    "keras_adapter.sharding": ("shard",),
    "keras_adapter.startup": ("init",),
    "keras_adapter.tape": ("average", "average_gradients", "broadcast", "lockstep"),
    "task": ("Objective", "Output", "Task", "WholeBatch", "WholeSet"),
}


def __getattr__(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(__all__)
