"""The default GPU step of every shipped config is placed, compiled by XLA and launched.

The null GPU computes nothing. Each config has its published sizes, on a few made-up examples.
"""

import re

import numpy as np
import pytest
from PIL import Image

from ringleader.configs.loader import shipped_names
from tests.fixtures.clips import LONG, SHORT, clip, write_clips
from tests.fixtures.mnist_and_flow import write_chairs, write_mnist, write_sintel
from tests.rigs import null_gpu
from tests.rigs.null_gpu import steps

# Others have 2. This one takes 512 images a rank, and so accumulates.
RANKS = {"resnet50-imagenet": 16}


@pytest.fixture(scope="module")
def variables(tmp_path_factory):
    return null_gpu.build(tmp_path_factory.mktemp("null-gpu"))


def write_data(name, folder):
    """Returns the overrides that lead a config to it."""
    if name == "quickstart" or name.endswith("-small"):
        return []
    if name.startswith("audiovisual"):
        layout = LONG if name == "audiovisual" else SHORT
        for split in ("train", "validation"):
            write_clips(folder, split, [clip(**layout, label=n) for n in range(2)])
    elif name.startswith("capsules"):
        write_mnist(folder, 600)
        return [f"paths.data={folder}", "params.held_out=100"]
    elif name == "flow":
        write_chairs(folder, [1, 1, 2], (384, 512))
    elif name == "flow-sintel":
        write_sintel(folder, ["alley", "bamboo"], 3, (436, 1024))
    else:
        noise = np.random.default_rng(0).integers(256, size=(256, 256, 3), dtype=np.uint8)
        for place in (f"{split}/{kind}" for split in ("train", "validation") for kind in "ab"):
            (folder / place).mkdir(parents=True)
            Image.fromarray(noise).save(folder / place / "0.jpg")
    return [f"paths.data={folder}", *["params.classes=null"] * name.startswith("resnet")]


@pytest.mark.parametrize("name", sorted(set(shipped_names()) - {"script"}))
def test_the_step_is_compiled_once_and_stays_on_the_device(variables, tmp_path, name):
    source = [name, *write_data(name, tmp_path / "data")]
    plan = {name: {"source": source, "ranks": RANKS.get(name, 2), "slow_kernels": False}}
    found = steps.take(variables, tmp_path / "steps", plan)[name]
    assert (found["warnings"], found["on_cpu"]) == ([], [])
    assert found["xla"] and found["fusion"][1]
    assert found["step"]["launches"] > 0 and found["step"]["bytes_to_host"] < 1000
    # Micro-batches of two sizes, or objectives that are not always due, need a function each.
    modules = [text for function, text in found["compiled"] if function == "gradients"]
    signatures = [re.search("entry_computation_layout=.*", text)[0] for text in modules]
    assert len(signatures) == len(set(signatures)) > 0
