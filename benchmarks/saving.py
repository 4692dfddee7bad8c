"""How long a save holds up training, for 100 M parameters with Adam, beside tf.train.Checkpoint.

Both save the same variables to the same disk from one process. A pause is all the time that the
training thread loses: the call itself, and every later wait for the interpreter's lock.
"""

import shutil
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import keras
import psutil
import tensorflow as tf

from benchmarks.comparison import alternate, medians, verdict
from ringleader.cluster.run.folder import RunFolder
from ringleader.cluster.run.records import Manifest
from ringleader.configs.loader import load
from ringleader.trainer.checkpoint.naming import Inventory
from ringleader.trainer.checkpoint.snapshot import digests
from ringleader.trainer.checkpoint.state import State
from ringleader.trainer.checkpoint.store import CheckpointStore

_TICK = 0.005


class Bench:
    def __init__(self, folder: Path) -> None:
        layers = [keras.layers.Dense(2000, use_bias=False) for _ in range(25)]
        self.model = keras.Sequential([keras.Input((2000,)), *layers])
        self.optimizer = keras.optimizers.Adam()
        self.state = State(Inventory.of({"model": self.model}).weights)
        self.state.add_optimizer("main", self.optimizer, self.model.trainable_variables)
        self.optimizer.apply([tf.ones(v.shape) for v in self.model.trainable_variables])
        self.folder = folder
        self.store = CheckpointStore(
            RunFolder(folder / "run"), load("quickstart").config, lambda: None
        )
        self.others = [digests(self.state)]
        self.step = self.peak = 0

    def ringleader(self) -> float:
        self.step += 1
        began = time.monotonic()
        self.store.copy(self.state)
        self.store.write(Manifest(step=self.step, position=0, elapsed=0), self.others)
        lost, process = time.monotonic() - began, psutil.Process()
        while not self.store.finished(wait=False):
            late = _seconds(lambda: time.sleep(_TICK)) - _TICK
            lost += late if late > _TICK else 0
            self.peak = max(self.peak, process.memory_info().rss)
        return lost * 1000

    def other_ranks(self) -> float:
        return _seconds(lambda: digests(self.state)) * 1000

    def plain(self) -> float:
        checkpoint = tf.train.Checkpoint(model=self.model, optimizer=self.optimizer)
        seconds = _seconds(lambda: checkpoint.save(str(self.folder / "plain" / "state")))
        shutil.rmtree(self.folder / "plain")
        return seconds * 1000


def _seconds(work: Callable[[], object]) -> float:
    began = time.monotonic()
    work()
    return time.monotonic() - began


def main(rounds: int) -> None:
    tf.config.set_visible_devices([], "GPU")
    # Here and not in /tmp, which is often memory.
    with tempfile.TemporaryDirectory(dir=".", prefix=".bench-") as folder:
        bench = Bench(Path(folder).resolve())
        size = sum(bench.state.view(key).nbytes for key in bench.state.variables)
        print(f"Saving {bench.model.count_params():,} parameters with Adam, {rounds} rounds")
        before = psutil.Process().memory_info().rss
        bench.store.reserve(bench.state)
        bench.store.wait_for_room()  # a run trains meanwhile
        first = bench.ringleader()
        extra = (bench.peak - before) / size
        contenders = {
            "Ringleader, rank 0": bench.ringleader,
            "Ringleader, other ranks meanwhile": bench.other_ranks,
            "tf.train.Checkpoint": bench.plain,
        }
        chief, others, peer = medians(alternate(contenders, rounds), "ms")
    verdict(max(chief, others) / peer, "the peer's pause", 0.25, at_most=True)
    print(f"  the first save pauses {first:,.0f} ms, and takes {extra:.2f} copies of the state")
