"""Where preprocessing layers and TensorFlow's tables keep what is no weight."""

from typing import Any

import keras
import tensorflow as tf

TABLES = (
    tf.lookup.StaticHashTable,
    tf.lookup.StaticVocabularyTable,
    tf.lookup.experimental.MutableHashTable,
    tf.lookup.experimental.DenseHashTable,
)
LOOKUPS = (keras.layers.StringLookup, keras.layers.IntegerLookup)


def table_of(holder: Any) -> Any:
    """One that can be exported, or None. A TextVectorization's is that of the lookup inside it."""
    if isinstance(holder, keras.layers.TextVectorization):
        holder = holder._lookup_layer
    if isinstance(holder, LOOKUPS):
        holder = holder.lookup_table
    if isinstance(holder, tf.lookup.StaticVocabularyTable):
        holder = holder._table
    return holder if isinstance(holder, TABLES) else None


def numbers_of(holder: Any) -> list[Any]:
    """The arrays that its `adapt`, or its arguments, gave it."""
    if isinstance(holder, keras.layers.TextVectorization):
        holder = holder._lookup_layer
    names: tuple[str, ...] = ()
    if isinstance(holder, keras.layers.Normalization):
        adapted = holder.input_mean is None
        names = ("adapt_mean", "adapt_variance") if adapted else ("input_mean", "input_variance")
    elif isinstance(holder, keras.layers.Discretization):
        names = ("bin_boundaries",)
    elif isinstance(holder, LOOKUPS):
        names = ("idf_weights_const",)
    return [found for name in names if (found := getattr(holder, name, None)) is not None]
