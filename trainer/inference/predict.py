"""A checkpoint's predictions for a split, written by rank 0 in the order of the input."""

import os
import shutil
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import tensorflow as tf

from ringleader.cluster.run.folder import UNFINISHED, RunFolder
from ringleader.cluster.run.ownership import in_the_way
from ringleader.cluster.run.resume_rules import changed_source
from ringleader.configs.errors import ApiError
from ringleader.configs.loader import Loaded
from ringleader.trainer.data.order import Positions
from ringleader.trainer.data.sources.source import Nest
from ringleader.trainer.evaluation.sharded_pass import ShardedPass
from ringleader.trainer.inference.per_example import PerExampleCsv
from ringleader.trainer.inference.restoring import RestoredTask, named_outputs, open_chosen
from ringleader.trainer.process.runtime import Runtime
from ringleader.trainer.task import defines

_PROGRESS_SECONDS = 10.0

Rows = dict[str, np.ndarray]


def predict(
    loaded: Loaded,
    runtime: Runtime,
    folder: RunFolder,
    run: RunFolder,
    split: str,
    choice: str,
    out: Path | None,
) -> None:
    """Raises Interrupted."""
    config, world = loaded.config, runtime.world
    built = RestoredTask(loaded, runtime, split, "predict")
    task, count = built.task, built.feed.count
    shapes: dict[str, tf.TensorShape] = {}

    def trace(batch: Nest, examples: int) -> Nest:
        outputs = named_outputs(task.predict, batch)
        shapes.update({name: tensor.shape for name, tensor in outputs.items()})
        return outputs

    each_example = ShardedPass(trace, built.feed, config, world.size, built.seeds, task.step)
    # Rank 0 gets one batch of every rank at a time, and those follow each other in the input.
    batches = (x for own in each_example.run(world, built.stop.hold) for x in world.gather(own))
    if world.rank:
        built.load(None)
        deque(batches, maxlen=0)
        return

    with closing(open_chosen(run, config, choice)) as checkpoint:
        built.load(checkpoint)
    average = "the EMA weights of " if checkpoint.averaged else ""
    opening = f"predicting {count:,} {split} examples with {average}step {checkpoint.step}"
    print(*changed_source(run, config), opening, sep="\n")
    target = out or folder.path / run.checkpoint(checkpoint.step).name
    own_format = task.save_prediction if defines(task, "save_prediction") else None
    with _whole_or_absent(target, folder, replace=out is None) as partial, ExitStack() as files:
        listing = PerExampleCsv(partial / "predictions.csv", built.feed.describe)
        files.callback(listing.close)
        writer = _Writer(partial, count, shapes, own_format, files)
        told = time.monotonic()
        for positions, rows in batches:
            world.heartbeat.beat("writing predictions")
            listing.add(positions, {name: rows[name] for name in shapes if rows[name].ndim == 1})
            writer.add(positions, rows)
            if len(positions) and time.monotonic() > told + _PROGRESS_SECONDS:
                told = time.monotonic()
                print(f"{positions[-1] + 1:,} of {count:,}")
    print(f"predictions: {target}")


class _Writer:
    def __init__(
        self,
        folder: Path,
        count: int,
        shapes: Mapping[str, tf.TensorShape],
        own_format: Callable[[Any, Path], None] | None,
        files: ExitStack,
    ) -> None:
        self._folder, self._count, self._shapes = folder, count, shapes
        self._own_format, self._files = own_format, files
        self._arrays: dict[str, BinaryIO] = {}

    def add(self, positions: Positions, rows: Rows) -> None:
        names = [f"{position:09}" for position in positions]
        if self._own_format:
            for number, name in enumerate(names):
                one = {output: values[number] for output, values in rows.items()}
                lone = list(one) == ["prediction"]
                self._own_format(one["prediction"] if lone else one, self._folder / name)
            return
        for output, values in rows.items():
            if values.dtype == object:
                if values.ndim > 1:
                    raise ApiError(f"predict(): {output} may hold one text for each example")
            elif self._shapes[output][1:].is_fully_defined():
                self._array(output, values).write(values.tobytes())
            else:
                (self._folder / output).mkdir(exist_ok=True)
                for name, value in zip(names, values, strict=True):
                    np.save(self._folder / output / f"{name}.npy", value, allow_pickle=False)

    def _array(self, output: str, first: np.ndarray) -> BinaryIO:
        """Appended to and not mapped, so that no page of it counts against the job's memory."""
        if output not in self._arrays:
            file = self._files.enter_context((self._folder / f"{output}.npy").open("wb"))
            shape = (self._count, *first.shape[1:])
            header = {"descr": first.dtype.str, "fortran_order": False, "shape": shape}
            np.lib.format.write_array_header_1_0(file, header)
            self._arrays[output] = file
        return self._arrays[output]


@contextmanager
def _whole_or_absent(target: Path, folder: RunFolder, replace: bool) -> Iterator[Path]:
    """A folder to write in, whose files reach `target` only once all are complete."""
    # An empty folder that the user made may be a mount point, or some shell's working directory.
    inside = target.is_dir() and not replace
    partial = target / UNFINISHED if inside else target.with_name(f".{target.name}{UNFINISHED}")
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir(parents=True)
    try:
        yield partial
        if replace and target.exists():
            place = folder.new_set_aside("predicted-again") / target.name
            target.rename(place)
            print(f"the earlier predictions are now in {place}")
        if target.is_dir() and (taken := {*os.listdir(target)} & {*os.listdir(partial)}):
            raise in_the_way(target / min(taken), "--out")  # it came while the job was waiting
        if target.is_dir():
            for path in list(partial.iterdir()):
                path.rename(target / path.name)
        else:
            partial.rename(target)
    finally:
        shutil.rmtree(partial, ignore_errors=True)
