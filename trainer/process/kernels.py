"""Whether this rank's device can convolve and compile. TensorFlow starts without either."""

import ctypes
import re

import psutil
import tensorflow as tf

from ringleader.cluster.guard.failures import summary

_CUDA = re.compile(r"/lib(cudnn|cublas|cudart|nccl)\.so")


def faults() -> list[str]:
    images, weights = tf.Variable(tf.ones([2, 16, 16, 8])), tf.Variable(tf.ones([3, 3, 8, 8]))
    trials = {
        "a convolution": lambda: tf.nn.conv2d(images, weights, 1, "SAME"),
        # A power needs libdevice as well as ptxas.
        "an XLA compile": tf.function(lambda: images**images, autograph=False, jit_compile=True),
    }
    found = []
    for name, trial in trials.items():
        try:
            trial().numpy()
        except tf.errors.OpError as error:
            found.append(f"{name} failed: {summary(error)}")
    return found


def cuda_libraries() -> list[str]:
    """The files of those that this process has loaded, and cuDNN's version."""
    paths = sorted({x.path for x in psutil.Process().memory_maps() if _CUDA.search(x.path)})
    return [f"{path} ({_cudnn_version(path)})" if "libcudnn" in path else path for path in paths]


def _cudnn_version(path: str) -> str:
    numbers = [ctypes.c_int() for _ in ("major", "minor", "patch")]
    for part, number in enumerate(numbers):
        ctypes.CDLL(path).cudnnGetProperty(part, ctypes.byref(number))
    return ".".join(str(number.value) for number in numbers)
