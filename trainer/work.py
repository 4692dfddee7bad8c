"""From each request to the code that does it, which is imported late.

A rank must take its cores and its GPU before TensorFlow starts, and its guard never needs it.
"""

from contextlib import nullcontext
from dataclasses import fields

from ringleader.cluster.answers import ExportAnswer, PackAnswer
from ringleader.cluster.processes import die_with
from ringleader.cluster.protocol import Exit
from ringleader.cluster.requests import (
    EvaluateRequest,
    ExportQuestion,
    MeasureRequest,
    PackQuestion,
    PredictRequest,
    TrainRequest,
)
from ringleader.cluster.run.evaluations import Selection
from ringleader.cluster.run.folder import RunFolder
from ringleader.cluster.run.lease import Lease
from ringleader.configs.loader import Loaded, load
from ringleader.trainer import task_process
from ringleader.trainer.distributed.world import World
from ringleader.trainer.measuring.job import MeasuringJob
from ringleader.trainer.process.runtime import start_runtime


def train(request: TrainRequest, loaded: Loaded, folder: RunFolder, world: World) -> Exit:
    from ringleader.trainer.actions.pausing import pausing
    from ringleader.trainer.training import build_with_tensorflow, run_training

    build = pausing(build_with_tensorflow, request.pause_after)
    return run_training(loaded, folder, world, build, request.amend_at)


def evaluate(request: EvaluateRequest, loaded: Loaded, folder: RunFolder, world: World) -> None:
    with Lease(folder, world.launch) if world.rank == 0 else nullcontext():
        runtime = start_runtime(world, loaded.config.train)
        from ringleader.trainer.inference.evaluate import evaluate

        run = RunFolder.at(request.run)
        task_process.begin(run.path)
        selection = Selection(request.checkpoint, request.every, request.per_example)
        evaluate(loaded, runtime, folder, run, request.split, selection, request.watch)


def predict(request: PredictRequest, loaded: Loaded, folder: RunFolder, world: World) -> None:
    with Lease(folder, world.launch) if world.rank == 0 else nullcontext():
        runtime = start_runtime(world, loaded.config.train)
        from ringleader.trainer.inference.predict import predict

        run = RunFolder.at(request.run)
        task_process.begin(run.path)
        predict(loaded, runtime, folder, run, request.split, request.checkpoint, request.out)


def measure(request: MeasureRequest, loaded: Loaded, folder: RunFolder, world: World) -> None:
    job = MeasuringJob(world, loaded.config, folder, request.warmup, request.steps)
    runtime = start_runtime(world, loaded.config.train)
    from ringleader.trainer.measuring.task import measure

    task_process.begin(folder.path)
    measure(loaded, runtime, job)


def export(question: ExportQuestion) -> ExportAnswer:
    from ringleader.trainer.inference.export import export

    loaded, run = load(question.source[0], question.source[1:]), RunFolder.at(question.run)
    task_process.begin(run.path)
    return ExportAnswer(
        **export(loaded, run, question.checkpoint, question.out, question.split, question.model)
    )


def pack(question: PackQuestion) -> PackAnswer:
    from ringleader.trainer.data.packing.images import Settings
    from ringleader.trainer.data.packing.shards import pack

    die_with(question.parent)
    settings = Settings(**{x.name: getattr(question, x.name) for x in fields(Settings)})
    return PackAnswer(**pack(question.source, question.target, settings))
