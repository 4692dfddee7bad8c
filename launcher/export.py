"""`ringleader export`: the file appears under its name only once it is whole."""

import json
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ringleader.cluster.run.choice import choose_step
from ringleader.cluster.run.folder import RunFolder
from ringleader.configs.errors import UsageError
from ringleader.launcher.ask import ask, own_interpreter
from ringleader.launcher.console import say, table, tell
from ringleader.launcher.summary import short
from ringleader.launcher.using import job_for, writable_ancestor


def export(
    run: RunFolder,
    overrides: Sequence[str],
    *,
    checkpoint: str,
    form: str | None,
    out: str | None,
    split: str | None,
    model: str | None,
) -> None:
    job = job_for(run, overrides, "export")
    given = None if out is None else Path(os.path.abspath(os.path.expanduser(out)))
    as_keras = form == "keras" if given is None else given.suffix == ".keras"
    if form is not None and as_keras != (form == "keras"):
        raise UsageError(f"--out must {'not ' * as_keras}end in .keras for --format {form}")
    suffix = ".keras" if as_keras else ""

    def free_place(step: int) -> Path:
        name = run.checkpoint(step).name + (f"-{model.replace('/', '-')}" if model else "")
        path = given or run.exports / f"{name}{suffix}"
        if os.path.lexists(path):
            raise UsageError(f"{path} exists; remove it, or choose another --out")
        return path

    parent = free_place(choose_step(run, job.loaded.config.validation, checkpoint)).parent
    with tempfile.TemporaryDirectory(prefix=".export-", dir=writable_ancestor(parent)) as scratch:
        partial = Path(scratch, f"model{suffix}")
        options = {"checkpoint": checkpoint, "out": partial, "split": split, "model": model}
        arguments = [f"--{name}={value}" for name, value in options.items() if value is not None]
        answer = ask(
            "export",
            [*job.source, *job.arguments, *arguments],
            lambda words: own_interpreter(job.frozen(words)),
            job.directory,
        )
        target = free_place(answer["step"])  # a live run may have saved a newer one
        parent.mkdir(parents=True, exist_ok=True)
        partial.rename(target)
    for note in answer["notes"]:
        tell(note)
    average = "the moving average of " if answer["averaged"] else ""
    say(f"exported {average}step {answer['step']} to {short(target)}")
    say(table((_keras_rows if as_keras else _saved_model_rows)(json.dumps(str(target)), answer)))


def _keras_rows(path: str, answer: dict[str, Any]) -> list[tuple[str, str]]:
    arguments = [path]
    if custom := ", ".join(f'"{name}": {name}' for name in answer["custom"]):
        arguments.append(f"custom_objects={{{custom}}}")
    if answer["lambdas"]:
        arguments.append("safe_mode=False")
    return [("to load", f"keras.saving.load_model({', '.join(arguments)})")]


def _saved_model_rows(path: str, answer: dict[str, Any]) -> list[tuple[str, str]]:
    inputs = ", ".join(f'"{name}": ...' for name in answer["inputs"])
    argument = "..." if answer["lone_input"] else f"{{{inputs}}}"
    return [
        *(("input", f"{name}: {kind}") for name, kind in answer["inputs"].items()),
        *(("output", f"{name}: {kind}") for name, kind in answer["outputs"].items()),
        ("to use", f"model = tf.saved_model.load({path}); model.serve({argument})"),
    ]
