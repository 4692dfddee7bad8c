"""`init_from`: starting a run from other weights, some of which may be frozen."""

import math
import os
import zipfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import h5py
import numpy as np
import tensorflow as tf

from ringleader.cluster.guard.failures import summary
from ringleader.cluster.run.folder import RunFolder
from ringleader.cluster.run.records import MANIFEST, TENSORS
from ringleader.cluster.run.saved_config import config_file
from ringleader.configs.errors import UsageError
from ringleader.configs.init_from import InitFrom
from ringleader.configs.loader import Loaded, expand_path, load
from ringleader.trainer.checkpoint.formats.keras_file import KerasFile
from ringleader.trainer.checkpoint.formats.own import CheckpointReader
from ringleader.trainer.checkpoint.formats.pairing import Pairing
from ringleader.trainer.checkpoint.formats.patterns import outline, select
from ringleader.trainer.checkpoint.formats.source import WeightSource
from ringleader.trainer.checkpoint.formats.tf_checkpoint import TensorFlowCheckpoint, find_prefix
from ringleader.trainer.checkpoint.naming import Inventory
from ringleader.trainer.checkpoint.snapshot import AVERAGE, MODEL
from ringleader.trainer.checkpoint.state import State


def freeze(loaded: Loaded, inventory: Inventory) -> None:
    """It does not need the source, which a resumed run may have outlived."""
    inventory.freeze(frozen := _frozen(loaded, inventory))
    if frozen and not any(weight.trainable for weight in inventory.weights.values()):
        raise loaded.document.error(("init_from", "freeze"), "this leaves nothing to train")


def warm_start(
    loaded: Loaded, state: State, inventory: Inventory, say: Callable[[str], None]
) -> int:
    """Fill the state from the config's source, if it has one. Returns the step to start from."""
    settings, document = loaded.config.init_from, loaded.document
    if settings is None:
        return 0
    with _blaming(loaded, "path"):
        stored = _open(settings)
    with closing(stored):
        if settings.step and stored.step is None:
            raise document.error(("init_from", "step"), f"{stored.title} does not record a step")
        pairs = Pairing(settings, document, stored, inventory).pairs()
        with _blaming(loaded, "optimizer"):
            others = _training_state(stored, state, pairs) if settings.optimizer else {}
        with _blaming(loaded, "path"):
            for name, source in pairs.items():
                _assign(state, MODEL + name, stored.read(source))
                if AVERAGE + name in state.variables:
                    state.variables[AVERAGE + name].assign(state.variables[MODEL + name])
            if isinstance(stored, CheckpointReader):
                state.assign((key, stored.tensor(source)) for key, source in others.items())

    step = stored.step if settings.step and stored.step else 0
    averaged = isinstance(stored, CheckpointReader) and stored.averaged
    say(
        f"starting from {'the EMA weights in ' if averaged else ''}{stored.title}, "
        f"at step {step}, with {'its' if settings.optimizer else 'a fresh'} optimizer"
    )
    ours = {name: tuple(weight.shape) for name, weight in inventory.weights.items()}
    say(_line("loaded", pairs, ours))
    say(_line("skipped", stored.shapes.keys() - pairs.values(), stored.shapes))
    say(_line("left fresh", ours.keys() - pairs.keys(), ours))
    if frozen := _frozen(loaded, inventory):
        say(_line("frozen", frozen, ours))
        if unset := [name for name in ours if name in frozen and name not in pairs]:
            say(f"warning: frozen but not loaded, so never trained: {outline(unset, ours)}")
    return step


def _frozen(loaded: Loaded, inventory: Inventory) -> set[str]:
    patterns = loaded.config.init_from.freeze if loaded.config.init_from else []
    return select(loaded.document, ("init_from", "freeze"), patterns, inventory.weights)


@contextmanager
def _blaming(loaded: Loaded, setting: str) -> Iterator[None]:
    try:
        yield
    except UsageError as error:
        raise loaded.document.error(("init_from", setting), str(error)) from None
    except (OSError, ValueError, KeyError, IndexError, zipfile.BadZipFile, tf.errors.OpError) as e:
        message = f"the weights cannot be read; is the file whole? {summary(e)}"
        raise loaded.document.error(("init_from", setting), message) from None


def _open(settings: InitFrom) -> WeightSource:
    try:
        path = Path(os.path.abspath(expand_path(settings.path)))
    except KeyError as error:
        raise UsageError(f"the variable ${error.args[0]} is not set") from None
    # An optimizer's state belongs to the weights that it moved, and not to their average.
    folder, averaged = RunFolder(path), not settings.optimizer
    if folder.is_run():
        rule, choice = load(config_file(folder)).config.validation, str(settings.checkpoint)
        return CheckpointReader.of_run(folder, rule, choice, or_earlier=True, averaged=averaged)
    prefix = find_prefix(path)
    if prefix is None and not path.exists():
        raise UsageError(f"{path} does not exist")
    if settings.checkpoint != "latest":
        raise UsageError(f"{path} is not a run, so init_from.checkpoint has nothing to choose from")
    if path.name in (MANIFEST, TENSORS):
        path = path.parent
    if (path / MANIFEST).exists() or (path / TENSORS).exists():
        return CheckpointReader(path, averaged)
    if prefix is not None:
        return TensorFlowCheckpoint(prefix)
    if path.is_file() and (path.suffix in (".keras", ".h5") or h5py.is_hdf5(path)):
        return KerasFile(path)
    raise UsageError(
        f"{path} is not a run, a checkpoint, a .keras or .weights.h5 file, or a TensorFlow "
        "checkpoint"
    )


def _assign(state: State, key: str, array: np.ndarray) -> None:
    variable, name = state.variables[key], key.removeprefix(MODEL)
    array = array.astype(variable.dtype.as_numpy_dtype, copy=False)
    if np.isnan(array).any() or (key in state.replicated and np.isinf(array).any()):
        raise UsageError(f"the source's value for {name} is not finite")
    variable.assign(array)


def _training_state(stored: WeightSource, state: State, pairs: dict[str, str]) -> dict[str, str]:
    """The stored key for each optimizer variable, average and loss scale that goes on."""
    if not isinstance(stored, CheckpointReader):
        raise UsageError(f"only a run or its checkpoint can give one, and not {stored.title}")
    ours, theirs = _slots(state.variables), _slots(stored.keys)
    if not ours.keys() & theirs.keys():
        raise UsageError(
            f"the source's objectives are {', '.join(theirs)}, and the task's {', '.join(ours)}"
        )
    keys = {key: key for key in state.variables if key.startswith("loss_scale/")}
    keys |= {AVERAGE + name: AVERAGE + source for name, source in pairs.items()}
    for objective in ours.keys() & theirs.keys():
        base = f"optimizer/{objective}/"
        keys |= {base + slot: base + slot for slot in ours[objective].get("", ())}
        for key in [x for x in keys if x.startswith(f"{base}iteration@") and x not in stored.keys]:
            keys[key] = f"{base}iteration"  # the source did not freeze these weights
        here, there = (
            sorted({slot for name, slots in side[objective].items() if name for slot in slots})
            for side in (ours, theirs)
        )
        if here != there:
            raise UsageError(
                f"the source trained {objective} with another optimizer: for each weight it kept "
                f"[{', '.join(there)}], and this one keeps [{', '.join(here)}]"
            )
        for name, source in pairs.items():
            keys |= {f"{base}{name}/{slot}": f"{base}{source}/{slot}" for slot in here}
    shapes = state.shapes()
    return {
        key: source
        for key, source in keys.items()
        if key in shapes and stored.keys.get(source) == tuple(shapes[key])
    }


def _slots(keys: Iterable[str]) -> dict[str, dict[str, list[str]]]:
    """By objective and weight, what its optimizer keeps. Its counters are under ""."""
    slots: dict[str, dict[str, list[str]]] = {}
    for key in keys:
        if key.startswith("optimizer/"):
            _, objective, rest = key.split("/", 2)
            name, _, slot = rest.rpartition("/")
            slots.setdefault(objective, {}).setdefault(name, []).append(slot)
    return slots


def _line(fate: str, names: Iterable[str], shapes: dict[str, tuple[int, ...]]) -> str:
    chosen = set(names)
    listed = [name for name in shapes if name in chosen]
    if not listed:
        return f"  {fate}: nothing"
    values = sum(math.prod(shapes[name]) for name in listed)
    return f"  {fate}: {outline(listed, shapes)} ({len(listed)} tensors, {values:,} values)"
