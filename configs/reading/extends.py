"""Following `extends` from one YAML file to the next."""

from collections.abc import Callable
from pathlib import Path

from ringleader.configs.errors import UsageError
from ringleader.configs.reading.document import Document, read_document

MAX_EXTENDS = 16


def read_chain(
    path: Path, find: Callable[[str, Path], Path], kind: str
) -> list[tuple[Path, Document]]:
    """The last base first, and the file itself last. `find` takes a name and a folder."""
    chain = [(path, document := read_document(path))]
    while (reference := document.data.pop("extends", None)) is not None:
        try:
            if not isinstance(reference, str):
                raise UsageError(f"expected one {kind} name or path")
            path, children = find(reference, path.parent), [file.resolve() for file, _ in chain]
            if path.resolve() in children:
                circle = " -> ".join(file.name for file in (*children, path))
                raise UsageError(f"the {kind}s extend each other: {circle}")
            if len(chain) > MAX_EXTENDS:
                raise UsageError(f"more than {MAX_EXTENDS} {kind}s extend one another")
        except UsageError as error:
            raise document.error(("extends",), str(error)) from None
        chain.append((path, document := read_document(path)))
    return chain[::-1]
