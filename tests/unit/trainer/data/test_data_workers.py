"""A reader in worker processes: the same results, clear failures, and nothing left behind."""

import gc
import os
import signal
import sys
import threading

import h5py
import keras
import numpy as np
import psutil
import pytest

from ringleader.cluster.guard.failures import as_failure, summary
from ringleader.cluster.guard.heartbeat import Heartbeat
from ringleader.cluster.protocol import STOP_SIGNALS
from ringleader.configs.errors import ApiError, WorkError
from ringleader.trainer import Data, UsageError
from ringleader.trainer.building.loading import _import_file
from ringleader.trainer.data.sources import worker_pickle
from tests.fixtures.feeding import scored, trained_on
from tests.rigs.product import finish, start, until


def gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_a_closure_over_open_files_gives_what_it_does_without_workers(tmp_path):
    np.save(tmp_path / "a.npy", np.arange(300_000).reshape(30, -1))
    with h5py.File(tmp_path / "v.h5", "w") as file:
        file["volume"] = np.arange(100)
    rows = np.asarray(np.load(tmp_path / "a.npy", mmap_mode="r"))[:4:-2, 3:]
    volume = h5py.File(tmp_path / "v.h5")["volume"]

    def read(index, rng):
        at = rng.integers(90)
        return {"row": rows[index, :2], "crop": volume[at : at + 4], "noise": rng.random()}

    inside, outside = (Data.from_index(len(rows), read, workers=n).expand(2) for n in (0, 2))
    np.testing.assert_equal(trained_on(outside, 9, 5, start=7), trained_on(inside, 9, 5, start=7))
    assert len(worker_pickle.wrap(read)) < rows.nbytes / 10


def test_a_bound_method_works_from_a_file_with_a_taken_name_and_leaves_its_model(tmp_path, request):
    (tmp_path / "types.py").write_text(
        "class Own:\n def read(self, index, rng):\n  return self.model(0) if index > 3 else index\n"
    )
    own = _import_file(tmp_path / "types.py").Own()
    request.addfinalizer(lambda: sys.path.remove(str(tmp_path)))
    own.model = keras.layers.Dense(1)
    data = Data.from_index(5, own.read, workers=1)
    assert scored(data.subset(slice(4))).tolist() == [0, 1, 2, 3]
    with pytest.raises(ApiError, match=r"item 4: .* cannot use the task's Dense"):
        scored(data)


def test_workers_ignore_stop_signals_are_kept_between_passes_and_end_with_their_data():
    data = Data.from_index(4, lambda index, rng: os.getpid(), workers=1)
    (pid,) = set(scored(data).tolist())
    assert pid != os.getpid()
    for number in STOP_SIGNALS:
        os.kill(pid, number)
    assert set(scored(data).tolist()) == {pid}
    del data
    until(lambda: (gc.collect(), gone(pid))[1], "the worker's end", timeout=30)


def test_a_busy_worker_dies_with_its_rank():
    program = """
import os, time, numpy as np
from ringleader.trainer.data.sources import worker_pickle
from ringleader.trainer.data.sources.reader import Reader
import cloudpickle, pickle, sys
worker_pickle.wrap = lambda reader: pickle.dumps((sys.path, {}, cloudpickle.dumps(reader)))
reader = Reader(1, lambda index, rng: print(os.getpid()) or time.sleep(900), False, 1)
next(reader.read_each([(np.zeros(1, int), np.zeros((1, 2), int))]))
"""  # pickles its own reader, to be spared the import of TensorFlow
    rank = start("-c", program, program=sys.executable)
    pid = int(rank.stdout.readline())
    rank.kill()
    until(lambda: gone(pid), "the worker's end")
    finish(rank)


def test_a_dead_worker_names_its_item():
    def read(index, rng):
        return os.kill(os.getpid(), signal.SIGKILL) if index == 6 else index

    with pytest.raises(WorkError, match=r"signal 9 .* while reading item 6; .* out of memory"):
        scored(Data.from_index(8, read, workers=1))


def test_an_exception_in_a_worker_names_its_item_and_line():
    class Odd(Exception):
        def __init__(self, *, lock):
            self.lock = lock

    def read(index, rng):
        if index == 7:
            raise Odd(lock=threading.Lock())
        return 6 // (index - 6)

    data = Data.from_index(8, read, workers=1)
    with pytest.raises(ZeroDivisionError) as raised:
        scored(data)
    failure = as_failure(raised.value, Heartbeat())
    assert failure.cause.endswith("by zero; while reading item 6")
    assert "return 6 // (index - 6)" in failure.details
    with pytest.raises(RuntimeError) as raised:
        scored(data.subset([0, 7]))
    assert "Odd" in summary(raised.value) and "item 7" in summary(raised.value)


def test_a_reader_that_cannot_travel_is_refused():
    lock = threading.Lock()
    with pytest.raises(UsageError, match=r"cannot be sent to a worker.*lock.*workers=0"):
        scored(Data.from_index(2, lambda index, rng: lock.locked(), workers=1))
