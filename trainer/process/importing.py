"""Importing TensorFlow and Keras, which is most of a rank's start-up."""

import gc
import os
import sys
from importlib.util import find_spec

_DEFAULTS = {
    # TensorFlow leaves oneDNN off on some processors where it is nearly twice as fast.
    "TF_ENABLE_ONEDNN_OPTS": "1",
    "TF_CPP_MIN_LOG_LEVEL": "1",
}
# Keras imports these where they are installed, for a few utilities, at a sixth of the whole cost.
# By module: which of Keras's holds it, and under what name.
_PUT_OFF = {
    "matplotlib.pyplot": ("keras.src.visualization.plot_image_gallery", "plt"),
    "matplotlib.patches": ("keras.src.visualization.plot_bounding_box_gallery", "patches"),
    "scipy.signal": ("keras.src.utils.audio_dataset_utils", "signal"),
    "scipy.io.wavfile": ("keras.src.utils.audio_dataset_utils", "wavfile"),
}


def load_tensorflow() -> None:
    for name, value in _DEFAULTS.items():
        os.environ.setdefault(name, value)
    os.environ["KERAS_BACKEND"] = "tensorflow"  # whatever ~/.keras/keras.json says
    # The import makes half a million lasting objects, which the collector would scan again and
    # again: a fifth of the start-up, and later a pause in which every rank waits for one.
    gc.disable()
    try:
        if "keras" not in sys.modules:
            _import_keras()
    finally:
        gc.freeze()
        gc.enable()


def _import_keras() -> None:
    installed = [name for name in _PUT_OFF if find_spec(name.partition(".")[0])]
    hidden = [name for name in installed if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]  # None fails an import
    flags = sys.getdlopenflags()
    # Binding each of TensorFlow's functions before it is called would add a tenth.
    sys.setdlopenflags(flags & ~os.RTLD_NOW | os.RTLD_LAZY)
    try:
        from keras.src.utils.module_utils import LazyModule
    finally:
        sys.setdlopenflags(flags)
        for name in hidden:
            del sys.modules[name]
    for name in installed:
        holder, attribute = _PUT_OFF[name]
        setattr(sys.modules[holder], attribute, LazyModule(name, required_attr="__name__"))
