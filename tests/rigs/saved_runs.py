"""Run folders with chosen weights in them, made without training."""

from safetensors.numpy import save_file

from ringleader.cluster import checkpoints
from ringleader.cluster.folder import RunFolder
from ringleader.cluster.records import TENSORS, Manifest
from ringleader.configs.loader import load, resolved_text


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
