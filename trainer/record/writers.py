"""Tables, event files and pictures, rewound together so that every step shows once."""

import textwrap
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import tensorflow as tf

from ringleader.cluster.run.folder import RunFolder, write_atomically
from ringleader.cluster.run.ownership import own_tables
from ringleader.cluster.run.tables import Row, Table
from ringleader.trainer.record.events import Event, Events
from ringleader.trainer.record.pictures import as_png, grid

_BINS = 64


class Writers:
    def __init__(self, folder: RunFolder, splits: Sequence[str], last_step: int) -> None:
        self.folder = folder
        self._last_step = last_step
        tables = [path for path in own_tables(folder) if path.stem in splits]
        self._tables = {path.stem: Table(path, last_step) for path in tables}
        self._events = {split: Events(folder, split, last_step) for split in splits}

    def row(self, split: str, position: Row, scores: Row) -> None:
        if split not in self._tables:
            self._tables[split] = Table(self.folder.table(split), self._last_step)
        self._tables[split].append(position | scores)
        self.events(split).scalars(int(position["step"]), scores)

    def events(self, split: str = "train") -> Events:
        return self._events[split]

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
            self.events().value(step, tag, histo=histogram)

    def pictures(self, step: int, name: str, images: Sequence[np.ndarray]) -> None:
        sheet = grid(name, images)
        png = as_png(sheet)
        image = {"width": sheet.width, "height": sheet.height, "encoded_image_string": png}
        self.events().value(step, name, image=image)
        self.events().flush()  # the event is the proof by which a resume removes the file
        if not (path := self.folder.picture(step, name)).exists():  # one that it left is the user's
            write_atomically(path, png)

    def text(self, step: int, tag: str, text: str, path: Path | None = None) -> None:
        if path is not None:
            write_atomically(path, text)
        # Indented, it is a code block, in which TensorBoard renders no Markdown or HTML.
        tensor = tf.make_tensor_proto(textwrap.indent(text, "    "))
        metadata = {"plugin_data": {"plugin_name": "text"}}
        self.events().value(step, tag, tensor=tensor, metadata=metadata)

    def graph(self, step: int, graph: tf.Graph) -> None:
        self.events().write(Event(step=step, graph_def=graph.as_graph_def().SerializeToString()))

    def flush(self) -> None:
        for events in self._events.values():
            events.flush()
