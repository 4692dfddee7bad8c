"""Real photographs for the small configs: those inside the scikit-image wheel.

`skimage.data` gives the author and the licence of each.
"""

from functools import cache
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from PIL import Image

from ringleader.trainer import UsageError

FILES = {
    "train": (
        "astronaut.png",
        "coffee.png",
        "ihc.png",
        "hubble_deep_field.jpg",
        "brick.png",
        "grass.png",
        "coins.png",
    ),
    "validation": ("chelsea.png", "camera.png"),
    "test": ("motorcycle_left.png", "rocket.jpg"),
}


def photographs(split: str) -> list[np.ndarray]:
    """Read-only uint8 RGB arrays, at least 300 pixels each way. None is in two splits."""
    return [_read(name) for name in FILES.get(split, ())]


@cache
def _read(name: str) -> np.ndarray:
    # Not through skimage.data, which takes seconds to import and downloads what it lacks.
    package = find_spec("skimage")
    path = Path(package.origin).parent / "data" / name if package and package.origin else None
    if path is None or not path.is_file():
        raise UsageError(
            f"the sample photograph {name} comes with scikit-image, and is not installed; install "
            "Ringleader's `samples` extra, or run: pip install scikit-image"
        )
    with Image.open(path) as image:
        return np.asarray(image.convert("RGB"))
