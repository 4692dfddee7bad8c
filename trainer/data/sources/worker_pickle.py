"""A reader, with all that it refers to, as bytes for a worker of the same rank. Never stored."""

import io
import marshal
import mmap
import pickle
import sys
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import spec_from_file_location
from types import CodeType
from typing import Any, NoReturn

import cloudpickle
import numpy as np

from ringleader.configs.errors import ApiError


def wrap(reader: object) -> bytes:
    body = io.BytesIO()
    try:
        _Pickler(body).dump(reader)
    except Exception as error:
        raise ApiError(
            f"the reader cannot be sent to a worker: {error}. Open files and make locks inside "
            "the reader, or pass workers=0"
        ) from None
    # A task's file is imported by its path, perhaps under a name that no search would find.
    files = {
        name: spec.loader.path
        for name, module in list(sys.modules.items())
        if "." not in name
        and isinstance(spec := getattr(module, "__spec__", None), ModuleSpec)
        and isinstance(spec.loader, SourceFileLoader)
        and spec.name == name
    }
    return pickle.dumps((sys.path, files, body.getvalue()))


def unwrap(pickled: bytes) -> Any:
    sys.path[:], files, body = pickle.loads(pickled)
    sys.meta_path.insert(0, _Finder(files))
    try:
        return pickle.loads(body)
    except Exception as error:
        raise ApiError(f"a worker cannot load the reader: {error!r}; try workers=0") from error


class _Finder(MetaPathFinder):
    def __init__(self, files: dict[str, str]) -> None:
        self._files = files

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        return spec_from_file_location(name, self._files[name]) if name in self._files else None


class _LeftBehind:
    """Stands for a model or variable, which a task's bound method would otherwise drag along."""

    def __init__(self, kind: str) -> None:
        self._kind = kind

    def __call__(self, *arguments: object, **options: object) -> NoReturn:
        raise ApiError(f"a reader in a worker cannot use the task's {self._kind}; pass workers=0")

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        self()

    __int__ = __float__ = __index__ = __bool__ = __array__ = __call__


class _Pickler(cloudpickle.Pickler):
    def __init__(self, file: io.BytesIO) -> None:
        import h5py
        import keras
        import tensorflow as tf

        super().__init__(file)
        self._hdf5 = (h5py.Group, h5py.Dataset)
        self._state = (keras.Layer, keras.Variable, keras.Optimizer, keras.Metric, tf.Variable)

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, CodeType):  # cloudpickle drops the file name, which tracebacks need
            return marshal.loads, (marshal.dumps(value),)
        if isinstance(value, self._state):
            return _LeftBehind, (type(value).__name__,)
        if isinstance(value, self._hdf5):
            return _open_hdf5, (value.file.filename, None if value == value.file else value.name)
        if isinstance(value, np.ndarray) and (whole := _mapping_of(value)) is not None:
            start = whole.offset + value.ctypes.data - whole.ctypes.data
            return _map_again, (whole.filename, start, value.shape, value.dtype, value.strides)
        return super().reducer_override(value)


def _mapping_of(array: Any) -> np.memmap | None:
    while isinstance(array, np.ndarray):
        if isinstance(array, np.memmap) and isinstance(array.base, mmap.mmap):
            return array if array.filename and array.mode != "c" else None
        array = array.base
    return None


def _map_again(
    path: str, start: int, shape: tuple[int, ...], dtype: np.dtype, strides: tuple[int, ...]
) -> np.ndarray:
    return np.ndarray(shape, dtype, np.memmap(path, mode="r"), start, strides)


def _open_hdf5(path: str, name: str | None) -> Any:
    import h5py

    file = h5py.File(path, "r")
    return file if name is None else file[name]
