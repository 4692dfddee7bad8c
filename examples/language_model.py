"""A small transformer language model over bytes, on the reference manual that comes with Python.

Paragraphs differ in length, so the loss is (sums, counts): the mean over the real bytes of the
global batch, however it is split.
"""

import math
import zlib
from pydoc_data.topics import topics

import keras
import numpy as np
import tensorflow as tf

from ringleader.trainer import Data, Output, Task

PADDING, START, TOKENS = 0, 1, 256  # the text has neither of the first two bytes
SPLITS = {"validation": [0], "test": [1], "train": range(2, 20)}  # twentieths of the paragraphs


def pieces(split: str, length: int) -> np.ndarray:
    """Rows of START, up to `length` bytes, and padding. Topics overlap, so paragraphs are a set."""
    paragraphs = {
        " ".join(x.split()).encode() for text in topics.values() for x in text.split("\n\n")
    }
    own = sorted(x for x in paragraphs if zlib.crc32(x) % 20 in SPLITS[split])
    cut = [text[first : first + length] for text in own for first in range(0, len(text), length)]
    return np.array([[START, *x] + [PADDING] * (length - len(x)) for x in cut], np.int32)


class Transformer(keras.Model):
    def __init__(self, length: int, width: int, depth: int, heads: int) -> None:
        super().__init__()
        layers = keras.layers
        self.tokens, self.places = layers.Embedding(TOKENS, width), layers.Embedding(length, width)
        self.attention = [layers.MultiHeadAttention(heads, width // heads) for _ in range(depth)]
        self.norms = [layers.LayerNormalization() for _ in range(depth)]
        self.mlps = [
            keras.Sequential(
                [layers.LayerNormalization(), layers.Dense(4 * width, "gelu"), layers.Dense(width)]
            )
            for _ in range(depth)
        ]
        self.last_norm, self.out = (
            layers.LayerNormalization(),
            layers.Dense(TOKENS, dtype="float32"),
        )

    def call(self, tokens):
        x = self.tokens(tokens) + self.places(tf.range(tf.shape(tokens)[1]))
        for norm, attention, mlp in zip(self.norms, self.attention, self.mlps, strict=True):
            normed = norm(x)
            x += attention(normed, normed, use_causal_mask=True)
            x += mlp(x)
        return self.out(self.last_norm(x))


class LanguageModel(Task):
    class Params(Task.Params):
        length: int = 64
        width: int = 64
        depth: int = 2
        heads: int = 4

    def build(self):
        self.model = Transformer(**self.params.model_dump())

    def data(self, split):
        return Data.from_arrays(pieces(split, self.params.length)) if split in SPLITS else None

    def loss(self, batch, training):
        logits, following = self.model(batch[:, :-1]), batch[:, 1:]
        real = tf.cast(following != PADDING, tf.float32)
        losses = tf.nn.sparse_softmax_cross_entropy_with_logits(following, logits)
        sums, counts = tf.reduce_sum(losses * real, 1), tf.reduce_sum(real, 1)
        metrics = {"bits_per_byte": (sums / math.log(2), counts), "tokens": counts}
        return Output(loss=(sums, counts), metrics=metrics)

    def texts(self, batch):
        """The start of each paragraph, continued by the likeliest byte each time."""
        tokens, given = batch.numpy()[:, :-1], self.params.length // 4
        for place in range(given, self.params.length):
            tokens[:, place] = np.argmax(self.model(tokens)[:, place - 1], 1)
        rows = [bytes(x for x in row if x > START) for row in tokens.tolist()]
        return {"continued": rows}
