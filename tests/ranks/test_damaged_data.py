"""Bad data that is met only once training is under way."""

import socket

import numpy as np
from PIL import Image

from tests.rigs.product import Run, ringleader, write_config

TASK = """
import keras
from ringleader.trainer import Data, Output, Task

class Pixels(Task):
    def build(self):
        self.model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(1)])

    def data(self, split):
        return Data.from_images(self.paths["images"], classes=()) if split == "train" else None

    def loss(self, batch, training):
        colours = keras.ops.cast(batch["image"][:, 0, 0], "float32") / 255
        return Output(self.model(colours)[:, 0] ** 2)
"""


def test_a_damaged_image_is_a_failure_with_rank_host_and_step(tmp_path):
    (images := tmp_path / "images").mkdir()
    for number in range(40):
        Image.new("RGB", (4, 4), (number, 0, 0)).save(images / f"{number:02d}.png")
    # After five batches of 4, the third example is the first of rank 1.
    damaged = images / f"{np.random.default_rng([7, 0]).permutation(40)[5 * 4 + 2]:02d}.png"
    damaged.write_bytes(damaged.read_bytes()[:45])
    (task := tmp_path / "pixels.py").write_text(TASK)
    settings = {
        "seed": 7,
        "paths": {"images": str(images)},
        "train": {"batch_size": 4, "length": 9},
    }
    config, run = write_config(tmp_path, f"{task}:Pixels", **settings), Run(tmp_path / "run")

    said = ringleader("run", config, "-n", 2, "--run-dir", run).expect(1).stderr
    assert f"failed (data): rank 1 on {socket.gethostname()} at step 5: " in said
    failure = run.status()["failure"]
    assert damaged.name in failure["cause"]
    assert set(failure) == {"kind", "rank", "host", "step", "cause", "details", "rescue"}
