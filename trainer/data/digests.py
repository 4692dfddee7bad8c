"""Digests of what a traced function computes, which are the same in every process."""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import tensorflow as tf
import xxhash

from ringleader.trainer.data.sources.source import as_bytes

# Attributes that depend on what else the process has traced.
_COUNTED = {"token", "config_proto", "shared_name", "seed", "seed2"}
EMPTY = "empty"
_branches: WeakKeyDictionary[tf.Graph, list[tf.Graph]] = WeakKeyDictionary()


def note_branch(outer: tf.Graph, branch: tf.Graph) -> None:
    """Its lookup tables count as the outer graph's."""
    _branches.setdefault(outer, []).append(branch)


def code_digest(traced: tf.Graph) -> bytes:
    """Of its operations, their wiring and their constants, without their names."""
    definition = traced.as_graph_def()
    functions = {function.signature.name: function for function in definition.library.function}

    @cache
    def of_function(name: str) -> bytes:
        if (function := functions.get(name)) is None:
            return b""
        inputs, outputs = function.signature.input_arg, function.signature.output_arg
        returned = [function.ret[output.name] for output in outputs]
        return of_nodes(function.node_def, [each.name for each in inputs], returned)

    def of_nodes(nodes: Sequence[Any], inputs: list[str], returned: list[str]) -> bytes:
        places = {name: n for n, name in enumerate([*inputs, *(node.name for node in nodes)])}

        def wiring(edges: Sequence[str]) -> bytes:
            parts = (edge.partition(":") for edge in edges if not edge.startswith("^"))
            return repr([(places.get(name), end) for name, _, end in parts]).encode()

        digest = xxhash.xxh3_128(wiring(returned))
        for node in nodes:
            digest.update((of_function(node.op) or node.op.encode()) + wiring(node.input))
            for name, value in sorted(node.attr.items()):
                if called := [x.name for x in (value.func, *value.list.func) if x.name]:
                    digest.update(b"".join(map(of_function, called)))
                elif not (name.startswith("_") or name in _COUNTED):
                    digest.update(value.SerializeToString(deterministic=True))
        return digest.digest()

    digest = xxhash.xxh3_128(of_nodes(definition.node, [], [x.name for x in traced.outputs]))
    for outer, _ in traced.captures:
        if outer.dtype.is_numpy_compatible:
            digest.update(as_bytes(np.asarray(outer)))
    return digest.digest()


def variables_digest(traced: tf.Graph) -> bytes:
    """Of the present values of those that it reads."""
    # `variables` comes in another order in every process, and the captures do not.
    variables, digest = {id(x.handle): x for x in traced.variables}, xxhash.xxh3_128()
    for outer, _ in traced.captures:
        if id(outer) in variables:
            digest.update(as_bytes(np.asarray(variables[id(outer)].numpy())))
    return digest.digest()


def table_digests(traced: tf.Graph) -> Iterator[tuple[tf.Tensor, str]]:
    """For each lookup table that it uses outside any branch or loop, the handle and a digest."""
    for outer, inner in traced.captures:
        finds = (x for x in inner.consumers() if x.type == "LookupTableFindV2")
        if outer.dtype == tf.resource and (find := next(finds, None)):
            yield outer, table_digest(outer, find.get_attr("Tin"), find.get_attr("Tout"))
    for branch in _branches.get(traced, ()):
        yield from table_digests(branch)


def table_digest(handle: tf.Tensor, keys: tf.DType, values: tf.DType) -> str:
    try:
        columns = tf.raw_ops.LookupTableExportV2(table_handle=handle, Tkeys=keys, Tvalues=values)
    except tf.errors.OpError:  # it has not been initialised
        return EMPTY
    entries = sorted(zip(*(column.numpy().tolist() for column in columns), strict=True))
    return xxhash.xxh3_64_hexdigest(repr(entries).encode()) if entries else EMPTY
