"""A checkpoint as a file for other programs: a SavedModel, or one model as .keras."""

import sys
from contextlib import closing
from functools import cache, partial
from pathlib import Path
from typing import Any

import keras
import numpy as np

from ringleader.cluster.guard.failures import summary
from ringleader.cluster.run.folder import RunFolder
from ringleader.cluster.run.resume_rules import changed_source
from ringleader.configs.errors import UsageError, suggestion
from ringleader.configs.loader import Loaded
from ringleader.configs.schema import Config
from ringleader.trainer.building.fingerprints import check_saved, fingerprints
from ringleader.trainer.building.loading import build, make_task, read_split
from ringleader.trainer.checkpoint.formats.patterns import outline
from ringleader.trainer.checkpoint.naming import Inventory
from ringleader.trainer.compat.keras_internals import raw, sublayers
from ringleader.trainer.data.feed import Feed
from ringleader.trainer.data.sources.source import Nest
from ringleader.trainer.inference.restoring import open_chosen, restore
from ringleader.trainer.inference.saved_model import model_inputs, write_saved_model
from ringleader.trainer.task import Task, defines


def export(
    loaded: Loaded, run: RunFolder, choice: str, out: Path, split: str | None, name: str | None
) -> dict[str, Any]:
    """`out` names the format by its suffix, and `name` the one model to export."""
    config = loaded.config
    with closing(open_chosen(run, config, choice)) as checkpoint:
        task = make_task(loaded, with_paths=False)
        as_keras = out.suffix == ".keras"
        predicts = defines(task, "predict") and not as_keras and name is None
        spec = cache(partial(_batch_spec, task, config, split))
        inventory = build(task, spec, loaded.config, "predict" if predicts else "loss")
        check_saved(fingerprints(inventory), checkpoint.manifest.values, needs_all=True)
        restore(task, inventory, checkpoint)

    notes, facts = changed_source(run, config), {}
    if predicts:
        facts = write_saved_model(task.predict, spec(), task, inventory, out)
    else:
        name, model = _choose_model(inventory, name)
        own = {id(raw(weight)) for weight in model.weights}
        if rest := [key for key, weight in inventory.weights.items() if id(raw(weight)) not in own]:
            notes.append(f"only {name} is exported, without {outline(rest, inventory.weights)}")
        if as_keras:
            facts = _write_keras(model, task, out)
        else:
            call = partial(model, training=False)
            facts = write_saved_model(call, model_inputs(model), task, inventory, out)
    return {"step": checkpoint.step, "averaged": checkpoint.averaged, "notes": notes, **facts}


def _batch_spec(task: Task, config: Config, split: str | None) -> Nest:
    """From one example of the first split that can be read."""
    usual = [*(config.validation.splits or ["validation"]), *(config.test.splits or ["test"])]
    problems = []
    for name in [split] if split else dict.fromkeys([*usual, "train"]):
        try:
            data, allowance = read_split(task, name), config.tolerate.bad_examples
            return Feed(data, name, config.seed, False, allowance=allowance).spec(2)
        except (UsageError, OSError) as error:
            problems.append(f"  {error}\n")
    raise UsageError(
        "this export needs one example, for the types and shapes of the inputs, but\n"
        f"{''.join(dict.fromkeys(problems))}Name other data with --split or paths.NAME=..."
    )


def _choose_model(inventory: Inventory, name: str | None) -> tuple[str, keras.Model]:
    models = {key: x for key, x in inventory.layers.items() if isinstance(x, keras.Model)}
    if name is not None:
        if name not in models:
            raise UsageError(
                f"--model: the task has no Keras model {name}; {suggestion(name, models)}"
            )
        return name, models[name]
    inner = {id(x) for m in models.values() for x in sublayers(m)}
    outermost = [key for key, model in models.items() if id(model) not in inner]
    if not outermost:
        raise UsageError(
            "the task keeps no keras.Model; give it predict(), and export a SavedModel"
        )
    if len(outermost) > 1:
        raise UsageError(f"choose one of the task's models with --model: {', '.join(outermost)}")
    return outermost[0], models[outermost[0]]


def _write_keras(model: keras.Model, task: Task, out: Path) -> dict[str, Any]:
    """It is loaded again at once, since Keras saves without complaint what it cannot load."""
    layers = [model, *sublayers(model)]
    classes = {type(x).__name__: type(x) for x in layers}
    custom = {name: x for name, x in classes.items() if not x.__module__.startswith("keras.")}
    known = vars(sys.modules[type(task).__module__]).items()
    objects = {name: value for name, value in known if callable(value)} | custom
    try:
        model.save(out)
        again = keras.saving.load_model(out, objects, compile=False, safe_mode=False)
        pairs = zip(model.get_weights(), again.get_weights(), strict=True)
        if not all(np.array_equal(ours, theirs) for ours, theirs in pairs):
            raise ValueError("its weights came back changed")
    except (TypeError, ValueError, NotImplementedError) as error:
        raise UsageError(
            f"Keras cannot load this model from a .keras file: {summary(error)}\nA custom layer "
            "needs get_config(), and a build() that makes all its variables. A SavedModel needs "
            "neither."
        ) from None
    return {"custom": sorted(custom), "lambdas": keras.layers.Lambda in classes.values()}
