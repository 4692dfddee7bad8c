"""Importing TensorFlow and Keras, which is most of a rank's start-up."""

import gc
import os
import sys
from importlib import import_module

from ringleader.cluster.versions import OLDEST, too_old
from ringleader.configs.errors import UsageError
from ringleader.trainer.compat.lazy_imports import import_keras

_DEFAULTS = {
    # TensorFlow leaves oneDNN off on some processors where it is nearly twice as fast.
    "TF_ENABLE_ONEDNN_OPTS": "1",
    "TF_CPP_MIN_LOG_LEVEL": "1",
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
            import_keras()
    finally:
        gc.freeze()
        gc.enable()
    if problem := too_old({name: import_module(name).__version__ for name in OLDEST}):
        raise UsageError(problem)
    from ringleader.trainer.compat.keras_internals import serve_numpy_1

    serve_numpy_1()
