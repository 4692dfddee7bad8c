"""A task's texts as one plain text."""

import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np

from ringleader.configs.errors import ApiError


def strings(name: str, value: Any) -> list[str]:
    """Of a string, or of a tensor, array or list of them."""
    found = []
    for item in np.atleast_1d(np.asarray(value, object)):
        item = item.numpy() if hasattr(item, "numpy") else item
        if not isinstance(item, str | bytes):
            raise ApiError(
                f"texts(): {name} must be a string, or one string for each example, but holds "
                f"{type(item).__name__}; decode it first"
            )
        found.append(item if isinstance(item, str) else item.decode(errors="replace"))
    return found


def as_file(texts: Sequence[str]) -> bytes:
    return ("\n---\n".join(texts) + "\n").encode(errors="replace")


def as_code_block(content: bytes) -> bytes:
    """In which TensorBoard renders no Markdown or HTML."""
    return textwrap.indent(content.decode(errors="replace"), "    ").encode()
