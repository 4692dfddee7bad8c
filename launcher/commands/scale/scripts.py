"""What is particular to the study of a script, which chooses its own batch size."""

import os
from collections.abc import Mapping, Sequence
from enum import StrEnum
from pathlib import Path

from ringleader.cluster.answers import Measurement
from ringleader.cluster.program.policy import NEEDS_CALLBACK
from ringleader.cluster.program.source import ProgramSource
from ringleader.cluster.run.checkpoints import file_sha256
from ringleader.configs.command import PythonCall
from ringleader.configs.errors import UsageError
from ringleader.launcher.jobs.project import own_import_folders

_SETTINGS_SUFFIXES = (".yaml", ".yml", ".json", ".toml", ".ini", ".cfg", ".gin")
# By this factor batches may differ and count as the same: a division rounds, or lengths vary.
_ALIKE = 1.1

BEFORE_JOBS = (
    "Every job runs the command up to the script's first fit, times its steps, and ends there.\n"
    "Whatever is written or deleted before that fit is written or deleted in every job."
)


class Mode(StrEnum):
    WEAK = "weak"
    STRONG = "strong"


_HOW_TO = {
    Mode.WEAK: "give every rank the same batch size at every count",
    Mode.STRONG: "divide the batch size by trainer.size()",
}


def refuse_without_callback(command: Sequence[str]) -> None:
    """Nothing would end such a program, and it would overwrite its results in every job."""
    call, source = PythonCall.parse(command), _source(command)
    if call and call.kind == "file" and not os.path.exists(call.target):
        raise UsageError(f"there is no file {call.target}")
    if "RunCallback" not in source.python + source.shell:
        raise UsageError(
            f"neither the command nor the files that it imports name RunCallback; {NEEDS_CALLBACK}"
            ". If an installed package calls fit, import RunCallback in the script too"
        )


def digests(command: Sequence[str]) -> dict[str, str]:
    """Of the command's code, and of the files of settings that its arguments name."""
    named = (Path(word.rpartition("=")[2]) for word in command)
    settings = [
        path for path in named if path.suffix in _SETTINGS_SUFFIXES and os.path.isfile(path)
    ]
    return {
        f"the checksum of {os.path.relpath(path)}": file_sha256(path)[:12]
        for path in (*_source(command).files, *settings)
    }


def mode_of(batches: Mapping[int, int]) -> Mode | None:
    """From the global batch at each rank count. None if they do not tell, or it is neither."""
    if len(batches) < 2:
        return None
    held = {
        Mode.WEAK: [batch / ranks for ranks, batch in batches.items()],
        Mode.STRONG: list(map(float, batches.values())),
    }
    spread, mode = min((max(sizes) / min(sizes), mode) for mode, sizes in held.items())
    return mode if spread <= _ALIKE else None


def notes(measured: Mapping[int, Measurement], asked: Mode | None) -> list[str]:
    """What the reader of a script's results must know. `measured` is by rank count."""
    batches = {ranks: found.batch_size for ranks, found in measured.items()}
    mode = mode_of(batches)
    text = "The steps of the script's first fit were timed, without its callbacks."
    if len(batches) > 1:
        sizes, counts = (", ".join(map(str, each)) for each in (batches.values(), batches))
        kind = f"{mode} scaling" if mode else "neither weak nor strong scaling"
        text += f" Its global batch was {sizes} with {counts} ranks, which is {kind}."
        if asked and asked != mode:
            text += f" --mode {asked} had no effect; for that, the script must {_HOW_TO[asked]}."
    lines = [text]
    if names := sorted({name for found in measured.values() for name in found.untimed_callbacks}):
        lines.append(
            f"In a real run, these callbacks add their own time to the steps: {', '.join(names)}."
        )
    if any(found.new_shapes for found in measured.values()):
        lines.append(
            "Batches kept coming in new shapes, so the times may include compilation; pad the "
            "batches to a few shapes, or raise --warmup."
        )
    return lines


def _source(command: Sequence[str]) -> ProgramSource:
    return ProgramSource.read(command, [Path.cwd(), *own_import_folders()])
