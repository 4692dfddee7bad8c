"""Run folders with chosen weights in them, made without training."""

from safetensors.numpy import save_file

from ringleader.cluster.run import checkpoints
from ringleader.cluster.run.folder import RunFolder
from ringleader.cluster.run.records import TENSORS, Manifest
from ringleader.configs.loader import load, resolved_text
from tests.rigs.product import FIXTURES
from tests.rigs.served import random_weights


def make_run(path, *overrides):
    folder = RunFolder.at(path)
    folder.create()
    folder.config.write_text(resolved_text(load("quickstart", overrides).config))
    return folder


def save_checkpoint(folder, step, tensors, **scores):
    partial = checkpoints.partial(folder, step)
    partial.mkdir(parents=True)
    save_file(tensors, partial / TENSORS)
    checksums = {TENSORS: checkpoints.file_sha256(partial / TENSORS)}
    manifest = Manifest(step=step, position=step, elapsed=0, scores=scores, checksums=checksums)
    checkpoints.seal(manifest, partial)
    partial.rename(folder.checkpoint(step))


def served_run(root, *overrides):
    """Step s holds random_weights(s), and 10 is the best. Its training data is nowhere."""
    settings = {
        "task": f"{FIXTURES / 'serving.py'}:Served",
        "paths.data": root / "data",
        "paths.train": "$NOT_SET_ANYWHERE",
        "train.batch_size": 12,
        "train.moving_average": 0.9,
        "validate": "{metric: loss, mode: min}",
    }
    folder = make_run(root / "a run", *(f"{k}={v}" for k, v in settings.items()), *overrides)
    for step in (10, 20):
        save_checkpoint(folder, step, random_weights(step), loss=step)
    return folder
