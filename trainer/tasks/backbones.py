"""The models of keras.applications, without their heads."""

import difflib
import os
import sys
from pathlib import Path
from typing import Any

import keras

from ringleader.cluster.files import locked
from ringleader.trainer import UsageError

NAMES: dict[str, str] = {
    name.lower(): name for name in vars(keras.applications) if name[0].isupper()
}


def known_name(name: str) -> str:
    if name.lower() in NAMES:
        return NAMES[name.lower()]
    nearest = difflib.get_close_matches(name.lower(), NAMES, cutoff=0)
    raise ValueError(
        f"keras.applications has no {name!r}; the nearest are "
        + ", ".join(NAMES[other] for other in nearest)
    )


def make_backbone(name: str, size: int, pretrained: bool, file: Path | None) -> keras.Model:
    """From RGB pixels, 0 to 255, to one vector. `file` stands in for Keras's download."""
    if file and not file.is_file():
        raise UsageError(f"paths.weights: there is no file {os.path.abspath(file)}")
    application = getattr(keras.applications, name)
    options = {"include_top": False, "input_shape": (size, size, 3), "pooling": "avg"}
    try:
        network = application(weights=None, **options)
    except ValueError as error:
        raise UsageError(f"params.size: {name} cannot take {size} pixels: {error}") from None
    if file:
        _load(network, name, file)
    elif pretrained:
        network.set_weights(_download(application, options).get_weights())
    pixels = keras.Input((size, size, 3))
    # Each family expects its own scaling, and some another order of colours.
    scaled = sys.modules[application.__module__].preprocess_input(pixels)
    return keras.Model(pixels, network(scaled), name="backbone")


def _load(network: keras.Model, name: str, file: Path) -> None:
    try:
        network.load_weights(file)
    except (OSError, ValueError, KeyError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise UsageError(
            f"paths.weights: {file} does not hold the weights of {name} with include_top=False "
            f"({cause})"
        ) from None


def _download(application: Any, options: dict[str, Any]) -> keras.Model:
    home = Path(os.environ.get("KERAS_HOME") or Path.home() / ".keras").expanduser()
    try:
        with locked(home / "ringleader.lock"):  # or all ranks would write one file at once
            return application(weights="imagenet", **options)
    except Exception as error:  # Keras raises a bare Exception for a failed download
        cause = str(error).strip().partition("\n")[0]
        raise UsageError(
            f"cannot get the ImageNet weights of {application.__name__} ({cause}); fetch Keras's "
            '"notop" file on another machine, and pass it as paths.weights=FILE'
        ) from None
