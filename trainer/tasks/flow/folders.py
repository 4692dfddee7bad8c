"""Pairs of frames on disk: FlyingChairs, Sintel, and any frames in order."""

import re
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from ringleader.configs.reading.text import read_text
from ringleader.trainer import DataError, UsageError
from ringleader.trainer.tasks.flow.flo import read_flo

SINTEL_PASSES = ("clean", "final")
_CHAIRS_LIST = "FlyingChairs_train_val.txt"
_SUFFIXES = (".png", ".ppm", ".jpg", ".jpeg")


class Pair(NamedTuple):
    first: Path
    second: Path
    flow: Path | None = None


def chairs(folder: Path, validation: bool) -> list[Pair]:
    """Line n of the published list says whether pair n is for training (1) or validation (2)."""
    data = folder / "data"
    if not data.is_dir():
        raise UsageError(f"paths.data: there is no {data}; name the folder FlyingChairs_release")
    listing = folder / _CHAIRS_LIST
    if not listing.is_file():
        raise UsageError(f"paths.data: there is no {listing}; it is a download of its own")
    pairs, marks = [], read_text(listing, error=DataError).rstrip().splitlines()
    for number, mark in enumerate(map(str.strip, marks), 1):
        if mark not in ("1", "2"):
            raise DataError(f"{listing}:{number}: expected 1 or 2, not {mark[:20]!r}")
        if (mark == "2") == validation:
            names = (f"{number:05}_{end}" for end in ("img1.ppm", "img2.ppm", "flow.flo"))
            pairs.append(Pair(*(data / name for name in names)))
    return _all_there(pairs)


def sintel(folder: Path, passes: Sequence[str], validation: bool | None = None) -> list[Pair]:
    """Every eighth scene is for validation, so that none is in both splits. None gives all."""
    flows, pairs = folder / "training" / "flow", []
    if not (scenes := sorted({path.parent for path in flows.glob("*/frame_*.flo")})):
        raise UsageError(f"there is no {flows}/SCENE/frame_NNNN.flo; name Sintel's own folder")
    for place, scene in enumerate(scenes):
        if validation in (None, place % 8 == 0):
            for flow in sorted(scene.glob(f"frame_{'[0-9]' * 4}.flo")):
                number = int(flow.stem[-4:])
                for name in passes:
                    frames = folder / "training" / name / scene.name
                    first, second = (frames / f"frame_{number + n:04}.png" for n in (0, 1))
                    pairs.append(Pair(first, second, flow))
    return _all_there(pairs)


def consecutive(folder: Path) -> list[Pair]:
    """Each image with the next of its own folder, where frame9 comes before frame10."""
    images = [
        path
        for path in folder.rglob("*")
        if path.suffix.lower() in _SUFFIXES
        and not any(part.startswith(".") for part in path.relative_to(folder).parts)
    ]
    images.sort(key=lambda path: (path.parent, _counted(path.name), path.name))
    if pairs := [Pair(a, b) for a, b in pairwise(images) if a.parent == b.parent]:
        return pairs
    raise UsageError(f"paths.frames: no folder in {folder} has two PNG, PPM or JPEG images")


def read_pair(pairs: Sequence[Pair], index: int, rng: np.random.Generator) -> dict[str, Any]:
    pair = pairs[index]
    arrays = {"first": _read_frame(pair.first), "second": _read_frame(pair.second)}
    if pair.flow:
        arrays["flow"] = read_flo(pair.flow)
    sizes = [f"{array.shape[1]} x {array.shape[0]}" for array in arrays.values()]
    for path, size in zip(pair, sizes, strict=False):
        if size != sizes[0]:
            raise DataError(f"{path} is {size}, but must be {sizes[0]} as {pair.first} is")
    return arrays if pair.flow else arrays | {"file": str(pair.first)}


def _read_frame(path: Path) -> np.ndarray:
    try:
        with Image.open(path, formats=("PNG", "PPM", "JPEG")) as image:
            if image.mode.startswith(("I", "F")):  # Pillow's conversion would clip them at 255
                raise ValueError("save it with 8 bits for each channel")
            return np.asarray(image.convert("RGB"))
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise DataError(f"cannot read the image {path}: {error}") from None


def _all_there(pairs: list[Pair]) -> list[Pair]:
    """Checked before the first step, with one listing for each folder and no call for each file."""
    paths = [path for pair in pairs for path in pair if path]
    folders = {path.parent for path in paths}
    present = {path for folder in folders if folder.is_dir() for path in folder.iterdir()}
    if absent := sorted(set(paths) - present):
        more = f", like {len(absent) - 1:,} more files" if absent[1:] else ""
        raise DataError(f"{absent[0]} is missing{more}; unpack the whole data set")
    return pairs


def _counted(name: str) -> list[str | int]:
    return [int(part) if n % 2 else part for n, part in enumerate(re.split(r"(\d+)", name))]
