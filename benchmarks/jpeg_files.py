"""A folder of JPEGs of ImageNet's usual size, cut from the sample photographs."""

from pathlib import Path

import numpy as np
from PIL import Image

from ringleader.trainer.tasks.photographs import photographs

CLASSES = 4
_DIFFERENT = 128  # further files repeat their bytes, which no contender notices


def write_jpegs(folder: Path, count: int) -> float:
    """Returns their mean size in bytes."""
    images, rng, files = photographs("train"), np.random.default_rng(0), list[Path]()
    for number in range(count):
        files.append(path := folder / str(number % CLASSES) / f"{number}.jpg")
        path.parent.mkdir(parents=True, exist_ok=True)
        if number >= _DIFFERENT:
            path.write_bytes(files[number % _DIFFERENT].read_bytes())
            continue
        image = Image.fromarray(images[number % len(images)])
        left, top = rng.uniform(0, 0.1, 2) * image.size
        image.resize((500, 375), box=(left, top, *image.size)).save(path, quality=95)
    return float(np.mean([path.stat().st_size for path in files]))
