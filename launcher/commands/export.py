"""`ringleader export`: the file appears under its name only once it is whole."""

import json
import os
import tempfile
from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Option

from ringleader.cluster.answers import ExportAnswer
from ringleader.cluster.requests import ExportQuestion
from ringleader.cluster.run.checkpoint_choice import choose_step
from ringleader.cluster.run.folder import RunFolder
from ringleader.configs.errors import UsageError
from ringleader.launcher.ask import ask, own_interpreter
from ringleader.launcher.commands.checkpoint_jobs import job_for, writable_ancestor
from ringleader.launcher.commands.options import Choice, Overrides, RunPath
from ringleader.launcher.messages import say, table, tell
from ringleader.launcher.summary import short


class ExportFormat(StrEnum):
    SAVEDMODEL = "savedmodel"
    KERAS = "keras"


def export(
    path: RunPath,
    overrides: Overrides = None,
    checkpoint: Choice = None,
    form: Annotated[
        ExportFormat | None,
        Option("--format", case_sensitive=False, help="By default savedmodel, or as --out ends."),
    ] = None,
    out: Annotated[
        str | None,
        Option(metavar="PATH", help="A new folder or .keras file.", show_default="in RUN/exports"),
    ] = None,
    model: Annotated[
        str | None, Option(metavar="NAME", help="Export only the model in this attribute.")
    ] = None,
    split: Annotated[
        str | None, Option(metavar="NAME", help="The data that shows the inputs' shapes.")
    ] = None,
) -> None:
    """Export a checkpoint for inference, as a SavedModel or a .keras file."""
    run, checkpoint = RunFolder.existing(path), checkpoint or "latest"
    job = job_for(run, overrides or [])
    given = None if out is None else Path(os.path.abspath(os.path.expanduser(out)))
    as_keras = form == "keras" if given is None else given.suffix == ".keras"
    if form is not None and as_keras != (form == "keras"):
        raise UsageError(f"--out must {'not ' * as_keras}end in .keras for --format {form}")
    suffix = ".keras" if as_keras else ""

    def free_place(step: int) -> Path:
        name = run.checkpoint(step).name + (f"-{model.replace('/', '-')}" if model else "")
        place = given or run.exports / f"{name}{suffix}"
        if os.path.lexists(place):
            raise UsageError(f"{place} exists; remove it, or choose another --out")
        return place

    parent = free_place(choose_step(run, job.loaded.config.validation, checkpoint)).parent
    with tempfile.TemporaryDirectory(prefix=".export-", dir=writable_ancestor(parent)) as scratch:
        partial = Path(scratch, f"model{suffix}")
        answer = ask(
            ExportQuestion(job.source, run.path, checkpoint, partial, split, model),
            lambda words: own_interpreter(job.frozen(words)),
            job.directory,
        )
        target = free_place(answer.step)  # a live run may have saved a newer one
        parent.mkdir(parents=True, exist_ok=True)
        partial.rename(target)
    for note in answer.notes:
        tell(note)
    average = "the EMA weights of " if answer.averaged else ""
    say(f"exported {average}step {answer.step} to {short(target)}")
    say(table((_keras_rows if as_keras else _saved_model_rows)(json.dumps(str(target)), answer)))


def _keras_rows(path: str, answer: ExportAnswer) -> list[tuple[str, str]]:
    arguments = [path]
    if custom := ", ".join(f'"{name}": {name}' for name in answer.custom):
        arguments.append(f"custom_objects={{{custom}}}")
    if answer.lambdas:
        arguments.append("safe_mode=False")
    return [("to load", f"keras.saving.load_model({', '.join(arguments)})")]


def _saved_model_rows(path: str, answer: ExportAnswer) -> list[tuple[str, str]]:
    inputs = ", ".join(f'"{name}": ...' for name in answer.inputs)
    argument = "..." if answer.lone_input else f"{{{inputs}}}"
    return [
        *(("input", f"{name}: {kind}") for name, kind in answer.inputs.items()),
        *(("output", f"{name}: {kind}") for name, kind in answer.outputs.items()),
        ("to use", f"model = tf.saved_model.load({path}); model.serve({argument})"),
    ]
