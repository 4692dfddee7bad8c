"""TensorBoard's scalars, histograms, pictures, texts and graph."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
import tensorflow as tf

from ringleader.cluster.files import write_atomically
from ringleader.cluster.run.folder import RunFolder
from ringleader.cluster.run.ownership import MODEL, is_ours
from ringleader.cluster.run.tables import Row
from ringleader.trainer.tracking.tensorboard.events import TEXTS, Event, Events
from ringleader.trainer.tracking.tensorboard.pictures import as_png, grid
from ringleader.trainer.tracking.tensorboard.texts import as_code_block, as_file
from ringleader.trainer.tracking.timing import Throughput
from ringleader.trainer.tracking.tracker import Tracker
from ringleader.trainer.tracking.writers import Writers

_BINS = 64


class TensorBoard(Tracker):
    def __init__(self, folder: RunFolder, splits: Sequence[str], writers: Writers) -> None:
        self._folder, self._writers = folder, writers
        self._events = {split: Events(folder, split, writers) for split in splits}
        self._train = self._events["train"]

    def rewind(self, step: int) -> None:
        for events in self._events.values():
            events.rewind(step)

    def log(self, split: str, position: Row, scores: Row, best: bool) -> None:
        self._events[split].scalars(int(position["step"]), scores)

    def throughput(self, step: int, throughput: Throughput) -> None:
        self._train.scalars(step, {"examples_per_second": throughput.recent})

    def histogram(self, step: int, tag: str, array: np.ndarray) -> None:
        values = array.astype(np.float64).reshape(-1)
        values = values[np.isfinite(values)]
        if values.size:
            low, high = values.min(), values.max()
            counts, edges = np.histogram(values, np.linspace(low, high, _BINS + 1))
            histogram = {
                "min": low,
                "max": high,
                "num": values.size,
                "sum": values.sum(),
                "sum_squares": values @ values,
                "bucket_limit": edges[1:].tolist(),
                "bucket": counts.tolist(),
            }
            self._train.value(step, tag, histo=histogram)

    def pictures(self, step: int, name: str, images: Sequence[np.ndarray]) -> None:
        sheet = grid(name, images)
        png = as_png(sheet)
        image = {"width": sheet.width, "height": sheet.height, "encoded_image_string": png}
        self._train.value(step, name, image=image)
        self._keep(self._folder.picture(step, name), png)

    def texts(self, step: int, name: str, texts: Sequence[str]) -> None:
        content = as_file(texts)
        self._text(step, TEXTS + name, content)
        self._keep(self._folder.text(step, name), content)

    def text(self, step: int, tag: str, text: str) -> None:
        self._text(step, tag, text.encode())

    def graph(self, step: int, graph: tf.Graph) -> None:
        self._train.write(Event(step=step, graph_def=graph.as_graph_def().SerializeToString()))

    def model(self, step: int, summary: str) -> None:
        self.text(step, "model", summary)
        self._writers.put(self._folder.model, partial(_write_model, self._folder.model, summary))

    def flush(self) -> None:
        self._train.flush()

    def _text(self, step: int, tag: str, content: bytes) -> None:
        tensor = tf.make_tensor_proto(as_code_block(content))
        metadata = {"plugin_data": {"plugin_name": "text"}}
        self._train.value(step, tag, tensor=tensor, metadata=metadata)

    def _keep(self, path: Path, content: bytes) -> None:
        self._train.flush()  # the event is the proof by which a resume removes the file
        work = partial(_write_sample, path, content)
        self._writers.put(self._folder.pictures, work, size=len(content))


def _write_sample(path: Path, content: bytes) -> None:
    if not path.exists():  # one that a rewind has left is the user's
        write_atomically(path, content)


def _write_model(path: Path, summary: str) -> None:
    if is_ours(path, MODEL):
        write_atomically(path, summary)
