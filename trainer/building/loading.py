"""From a config to its task: imported, given its params and paths, and built."""

import importlib.util
import os
import sys
from collections.abc import Callable
from functools import partial, wraps
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

import keras
import tensorflow as tf

from ringleader.cluster.guard.failures import user_traceback
from ringleader.configs.errors import ApiError, DataError, UsageError, suggestion
from ringleader.configs.loader import Loaded, expand_path
from ringleader.configs.reading.validation import validate
from ringleader.configs.schema import Config
from ringleader.configs.staged import staged_names, staged_path
from ringleader.configs.task_name import TaskName
from ringleader.trainer import task_process
from ringleader.trainer.checkpoint.naming import Inventory
from ringleader.trainer.data.dataset import Data
from ringleader.trainer.data.files import folder_order
from ringleader.trainer.data.files.origins import PLACES
from ringleader.trainer.data.precomputed import current_split
from ringleader.trainer.staging.alone import unpacked
from ringleader.trainer.step.gradients.global_batch import stand_in
from ringleader.trainer.step.gradients.outputs import check_whole_batch
from ringleader.trainer.task import Output, Task, WholeBatch
from ringleader.trainer.tracing import call_user, graph, rows


class Paths(dict[str, Path]):
    """`task.paths`, which says what to do about a name that the config lacks."""

    def __init__(self) -> None:
        self.unusable: dict[str, UsageError] = {}
        self.packed: dict[str, Callable[[], Path]] = {}  # tars, outside a job, until they are used

    def __missing__(self, name: str) -> Path:
        if name in self.packed:
            return self.packed[name]()
        raise self.unusable.get(name) or UsageError(
            f"the task needs paths.{name}; set it in the config or as paths.{name}=..."
        )

    def __contains__(self, name: object) -> bool:
        return name in self.unusable or name in self.packed or super().__contains__(name)

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self else default  # noqa: SIM401


def make_task(loaded: Loaded, with_paths: bool = True) -> Task:
    """The task, not yet built. Without `with_paths`, a path need be known only once it is used."""
    config, document = loaded.config, loaded.document
    if staged := staged_names(config):
        folder_order.keep()  # before the task's file can say `from os import listdir`
    task_class = _task_class(loaded)
    params = validate(task_class.Params, document, ("params",), config.params)
    paths = Paths()
    for name, text in config.paths.items():
        try:
            if name in PLACES:
                paths[name] = PLACES[name].local
            elif name in staged and (own := staged_path(config, name)).is_tar:
                paths.packed[name] = partial(unpacked, loaded, own)
            else:
                paths[name] = expand_path(text)
        except KeyError as error:
            message = f"the variable ${error.args[0]} is not set"
            paths.unusable[name] = document.error(("paths", name), message)
            if with_paths:
                raise paths.unusable[name] from None
    keras.utils.set_random_seed(config.seed)
    keras.mixed_precision.set_global_policy(config.train.precision)
    task = task_class(params, paths)
    if not (hasattr(task_class, "run_dir") or "run_dir" in vars(task)):
        task.run_dir = task_process.run_dir() or loaded.default_folder.absolute()
    return task


def find_split(task: Task, split: str) -> Data | None:
    current_split.set(split)
    data, call = task.data(split), f"{type(task).__name__}.data({split!r})"
    if data is not None and not isinstance(data, Data):
        raise ApiError(f"{call} must return Data or None, not {type(data).__name__}")
    if data is not None and not len(data):
        raise DataError(f"the {split} data is empty: {call} has no examples")
    return data


def read_split(task: Task, split: str) -> Data:
    if data := find_split(task, split):
        return data
    absent = "".join(
        f"; paths.{name} is {os.path.abspath(path)}, which "
        + ("is a file" if path.exists() else "does not exist")
        for name, path in task.paths.items()
        if not path.is_dir()
    )
    call = f"{type(task).__name__}.data({split!r})"
    raise UsageError(f"there is no {split} data: {call} returned None{absent}")


def build(task: Task, spec: Callable[[], Any], config: Config, method: str = "loss") -> Inventory:
    """Build the task's models, those too that Keras builds only when this method calls them.

    The `spec` of a batch is asked for only if needed.
    """

    def first_call(batch: Any) -> None:
        output = call_user(getattr(task, method), batch, *([True] if method == "loss" else []))
        parts = [output.loss, output.metrics] if isinstance(output, Output) else []
        for part in (x for x in tf.nest.flatten(parts) if isinstance(x, WholeBatch)):
            term = check_whole_batch(part, rows(batch), f"{method}(): a WholeBatch")
            call_user(term.compute, *(stand_in(x, config.train.batch_size) for x in term.tensors))

    task.build()
    if not all(layer.built for layer in _inventory(task).layers.values()):
        # Traced and never run, so that no batch-norm statistic moves.
        graph(first_call).get_concrete_function(spec())
    inventory = _inventory(task)
    for layer in inventory.layers.values():
        if isinstance(layer, keras.layers.Normalization):
            _follow_variables(layer)
    return inventory


def _follow_variables(layer: keras.layers.Normalization) -> None:
    """It computes with copies of its variables, which would miss whatever is loaded into them."""
    call = layer.call

    @wraps(call)
    def afresh(inputs: Any) -> Any:
        layer.finalize_state()
        return call(inputs)

    layer.call = afresh


def _inventory(task: Task) -> Inventory:
    own = ("params", "paths", "step")
    return Inventory.of({name: value for name, value in vars(task).items() if name not in own})


def _task_class(loaded: Loaded) -> type[Task]:
    name = TaskName.parse(loaded.config.task)
    loaded.check_task_file()
    try:
        module = _import_file(Path(name.location)) if name.is_file else import_module(name.location)
    except Exception as error:
        message = f"importing {name.location} failed:\n{user_traceback(error).rstrip()}"
        raise loaded.document.error(("task",), message) from None
    tasks = {
        attribute: value
        for attribute, value in vars(module).items()
        if isinstance(value, type) and issubclass(value, Task) and value is not Task
    }
    if name.attribute not in tasks:
        message = f"{name.location} has no Task named {name.attribute}"
        raise loaded.document.error(("task",), f"{message}; {suggestion(name.attribute, tasks)}")
    task_class = tasks[name.attribute]
    for method in ("build", "data", "loss"):
        if getattr(task_class, method) is getattr(Task, method):
            raise loaded.document.error(("task",), f"{name.attribute} must define {method}()")
    return task_class


def _import_file(path: Path) -> ModuleType:
    """Import it as Python runs a script: its neighbours can be imported by name."""
    sys.path.insert(0, str(path.parent))
    name = path.stem
    while name in sys.modules or not name.isidentifier():  # the file may be called types.py
        name = f"{name}_" if name.isidentifier() else "task"
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None and spec.loader is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
