"""What to do about the ways in which a user's own script often dies."""

import re

_OPTIMIZERS = "Adam|AdamW|Adamax|Adagrad|Adadelta|Nadam|RMSprop|SGD|Ftrl"
# What Keras 3 says to code that was written for Keras 2.
_KERAS_2_SIGNS = (
    r"is not supported in Keras 3|Keras 3 only supports|saving/loading with Keras 3",
    r"Argument\(s\) not recognized: \{'(lr|decay)'",
    rf"'({_OPTIMIZERS})' object has no attribute '(lr|minimize|get_updates|get_gradients)'",
    r"module 'keras\.(\w+\.)*(backend|layers|utils|optimizers|mixed_precision)' has no attribute",
    r"No module named '(tensorflow\.)?keras\.(engine|utils|layers|optimizers|wrappers)\b",
    r"cannot import name '\w+' from 'keras\.(\w+\.)*(utils|preprocessing\.\w+|backend)'",
    r"object has no attribute '(fit|evaluate|predict)_generator'",
    r"(fit|evaluate|predict)\(\) got an unexpected keyword argument "
    r"'(workers|use_multiprocessing|max_queue_size)'",
    r"A KerasTensor cannot be used as input to a TensorFlow function",
    r"must end in `\.(keras|weights\.h5)`|Invalid filepath extension for saving",
    r"The `save_format` argument is deprecated in Keras 3",
)
_ADVICE = {
    "|".join(_KERAS_2_SIGNS): (
        "If the script was written for Keras 2, `pip install tf-keras` in TensorFlow's own version "
        "and run it with TF_USE_LEGACY_KERAS=1; it must take Keras from `tensorflow.keras`, and "
        "Horovod from `horovod.tensorflow.keras`"
    ),
    r"No module named 'horovod'": (
        "`ringleader setup` builds Horovod for Ringleader's own Python; name any other by its path"
    ),
}


def with_advice(cause: str, output: str) -> str:
    """`output` is the script's traceback, or its last lines."""
    found = (text for sign, text in _ADVICE.items() if re.search(sign, f"{cause}\n{output}"))
    return "\n".join([cause, *found])
