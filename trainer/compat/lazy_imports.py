"""Importing Keras without the libraries that only a few utilities need: a sixth of the cost."""

import sys
from importlib import import_module
from importlib.util import find_spec
from typing import Any

# By module: which of Keras's holds it, and under what name. Each does without where it is missing.
PUT_OFF = {
    "matplotlib.pyplot": ("keras.src.visualization.plot_image_gallery", "plt"),
    "matplotlib.patches": ("keras.src.visualization.plot_bounding_box_gallery", "patches"),
    "scipy.signal": ("keras.src.utils.audio_dataset_utils", "signal"),
    "scipy.io.wavfile": ("keras.src.utils.audio_dataset_utils", "wavfile"),
}


class _Deferred:
    def __init__(self, name: str) -> None:
        self.__name__ = name

    def __getattr__(self, attribute: str) -> Any:
        return getattr(import_module(self.__name__), attribute)


def import_keras() -> None:
    installed = [name for name in PUT_OFF if find_spec(name.partition(".")[0])]
    hidden = [name for name in installed if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]  # None fails an import
    try:
        import_module("keras")
    except ImportError as error:
        if error.name not in hidden:
            raise
    finally:
        for name in hidden:
            del sys.modules[name]
    import_module("keras")  # anew, if something could not do without
    for name in hidden:
        holder, attribute = PUT_OFF[name]
        if getattr(sys.modules.get(holder), attribute, "absent") is None:
            setattr(sys.modules[holder], attribute, _Deferred(name))
