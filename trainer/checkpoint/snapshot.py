"""A copy of the state in host memory, and the checks that it must pass to become a checkpoint."""

import hashlib
from collections.abc import Mapping
from typing import Protocol

import numpy as np
import xxhash

from ringleader.cluster.guard.failures import RunFailure
from ringleader.trainer.distributed.checks import check_drift

MODEL = "model/"
AVERAGE = "average/"

Digests = dict[str, int]

_DRIFT_ADVICE = (
    "This step was not saved. Does the task assign to a trainable variable, or do the ranks' "
    "processors differ?"
)


class Viewable(Protocol):
    """What is needed here of a `State`, which would import TensorFlow."""

    @property
    def replicated(self) -> set[str]: ...
    @property
    def variables(self) -> Mapping[str, object]: ...
    def view(self, key: str) -> np.ndarray: ...
    def checksums_on_gpu(self) -> Digests: ...


def digests(state: Viewable) -> Digests:
    on_gpu = state.checksums_on_gpu()
    return on_gpu | {key: _digest(state.view(key)) for key in state.replicated - on_gpu.keys()}


class StateCopy:
    """Its memory is reused, since touching new pages would take longer than the copy itself."""

    def __init__(self) -> None:
        self.arrays: dict[str, np.ndarray] = {}
        self._replicated: set[str] = set()
        self._on_gpu: Digests = {}

    def reserve(self, layout: dict[str, tuple[list[int], type]]) -> None:
        """Touch the memory ahead of the first copy."""
        for key, (shape, dtype) in layout.items():
            self.arrays[key] = np.empty(shape, dtype)
            self.arrays[key].fill(0)

    def take(self, state: Viewable) -> None:
        self._replicated, self._on_gpu = state.replicated, state.checksums_on_gpu()
        for key in state.variables:
            if key in self.arrays:
                np.copyto(self.arrays[key], state.view(key))
            else:
                self.arrays[key] = np.array(state.view(key), order="C")

    def check(self, step: int, others: list[Digests]) -> None:
        """`others` are the digests of ranks 1 and up."""
        for key, array in self.arrays.items():
            if array.size and array.dtype.kind not in "biu":
                low, high = array.min(), array.max()
                # A constant such as an attention mask may hold infinities on purpose.
                infinite = key in self._replicated and (np.isinf(low) or np.isinf(high))
                if np.isnan(low) or infinite:
                    cause = f"{key} is not finite, so this step was not saved"
                    raise RunFailure("non_finite", cause, step=step)
            if others and key in self._replicated:
                own = self._on_gpu[key] if key in self._on_gpu else _digest(array)
                check_drift([key], [{key: own}, *others], _DRIFT_ADVICE, step)

    def weights_sha256(self) -> str:
        digest = hashlib.sha256()
        for key in sorted(key for key in self.arrays if key.startswith(MODEL)):
            array = self.arrays[key]
            digest.update(f"{key} {array.dtype.name} {list(array.shape)}\n".encode())
            digest.update(_bytes(array))
        return digest.hexdigest()


def _digest(array: np.ndarray) -> int:
    return xxhash.xxh3_128_intdigest(_bytes(array))


def _bytes(array: np.ndarray) -> memoryview:
    return array.reshape(-1).view(np.uint8).data
