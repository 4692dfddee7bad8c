"""What the layers with an `adapt` keep, under names that Keras 3 and tf_keras do not document."""

from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from ringleader.trainer.compat.keras_internals import is_keras_2


class TokenCounts(NamedTuple):
    """What a lookup has seen when `adapt` comes to its `finalize_state`."""

    tokens: list[Any]  # sorted
    occurrences: np.ndarray
    documents_with: np.ndarray | None = None  # only for tf-idf
    documents: int = 0


def counts_tokens(lookup: Any) -> bool:
    """One that was made with a vocabulary does not."""
    return hasattr(lookup, "token_counts")


def token_counts(lookup: Any) -> TokenCounts:
    tokens = sorted(lookup.token_counts.export()[0].numpy().tolist())
    keys = tf.constant(tokens, lookup.vocabulary_dtype)
    occurrences = lookup.token_counts.lookup(keys).numpy()
    if lookup.output_mode != "tf_idf":
        return TokenCounts(tokens, occurrences)
    documents_with = lookup.token_document_counts.lookup(keys).numpy()
    return TokenCounts(tokens, occurrences, documents_with, int(lookup.num_documents.numpy()))


def set_token_counts(lookup: Any, counts: TokenCounts) -> None:
    """They must include every token that it has seen."""
    keys = tf.constant(counts.tokens, lookup.vocabulary_dtype)
    lookup.token_counts.insert(keys, counts.occurrences)
    if counts.documents_with is not None:
        lookup.token_document_counts.insert(keys, counts.documents_with)
        lookup.num_documents.assign(counts.documents)


def inner_lookup(text_vectorization: Any) -> Any:
    """The StringLookup that holds its vocabulary."""
    return text_vectorization._lookup_layer


def moment_variables(normalization: Any) -> tuple[Any, ...]:
    """Its mean and variance, if it is built to adapt. `call` uses what `finalize_state` copies."""
    if not hasattr(normalization, "adapt_mean"):
        return ()
    return normalization.adapt_mean, normalization.adapt_variance


def values_counted(normalization: Any) -> int:
    """How many each mean is over, in tf_keras. Keras 3 leaves it at zero."""
    return int(normalization.count.numpy())


def quantile_summary(discretization: Any) -> np.ndarray:
    """A row of rising values and a row of their weights, of any length."""
    summary = discretization.summary
    return np.array(summary.numpy() if is_keras_2(discretization) else summary)


def set_quantile_summary(discretization: Any, summary: np.ndarray) -> None:
    if is_keras_2(discretization):
        discretization.summary.assign(summary)
    else:
        discretization.summary = summary


def attributes(layer: Any) -> dict[str, Any]:
    """Without the shapes that it was built for, which have the length of this rank's data."""
    return {name: value for name, value in vars(layer).items() if not name.startswith("_build")}


def learned_state(layer: Any) -> list[Any]:
    """What the `call` of a Normalization, a Discretization or a lookup goes by."""
    names = ("input_mean", "input_variance", "mean", "variance", "bin_boundaries", "lookup_table")
    return [getattr(layer, name, None) for name in (*names, "idf_weights_const")]
