"""The image file that a name or an id in a list stands for."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from ringleader.configs.errors import DataError
from ringleader.configs.reading.text import folded
from ringleader.trainer.data.files import listing

SUFFIX = r"\.(?:jpe?g|jfif|png|bmp|gif|webp|tiff?|p[bgpn]m)"
IMAGE = re.compile(rf"{SUFFIX}$", re.IGNORECASE)

Index = dict[str, list[str]]  # files by their folded names, and images also without the extension


class ImageFinder:
    """The first name settles where all are, so that no mask stands in for a missing image."""

    def __init__(self, source: Path, root: Path | None) -> None:
        self.root = source.parent if root is None else root
        self._matcher = listing.PathMatcher(source, self.root)
        self._flat: dict[str, Index] = {}
        self._deep: dict[str, Index] = {}
        self._below: Index | None = None
        self._settled = False
        # Kaggle's layouts. The list's own folder may be a home, too large to search.
        usual = (source.stem, f"{source.stem}_images", "images")
        self._folders = usual if root is None else ("",)

    def find(self, name: str, where: str) -> str:
        """As the disk spells it, relative to `root`."""
        found = self.matches(name)
        if len(found) > 1:
            raise DataError(
                f"{where}: {name} may mean {' or '.join(sorted(found)[:4])}; write more of its "
                "path, or pass root= to from_images"
            )
        if not found:
            tried = "" if IMAGE.search(name) else ", with or without an image's extension"
            hint = (
                "" if self._settled else "; if the images lie elsewhere, pass their folder as root="
            )
            path = os.path.abspath(self.root / name)
            raise DataError(f"{where}: there is no file {path}{tried}{hint}")
        self._settled = True
        return found[0]

    def matches(self, name: str) -> list[str]:
        if self._below is not None:
            return _closest(name, self._below)
        if (found := self._in_root(name)) or self._settled:
            return found
        # At any depth, as where each class has a folder and the list has bare ids.
        for index in map(self._all_in, self._folders):
            if found := _closest(name, index):
                self._below = index
                break
        return found

    def _in_root(self, name: str) -> list[str]:
        if IMAGE.search(name) and (spelt := self._spelt(name)):
            return [spelt]
        folder, base = os.path.split(name.replace("\\", "/"))
        if folder not in self._flat:
            real = self._spelt(folder) if folder else ""
            exists = real is not None and (self.root / real).is_dir()
            entries = listing.entries(self.root / (real or "")) if exists else []
            files = (entry.name for entry in entries if not entry.is_dir())
            self._flat[folder] = _index((file, os.path.join(real or "", file)) for file in files)
        return _closest(base, self._flat[folder])

    def _spelt(self, name: str) -> str | None:
        with suppress(DataError):
            return self._matcher.find(name, 0)
        return None

    def _all_in(self, folder: str) -> Index:
        if folder not in self._deep:
            images = (
                listing.walk(self.root / folder, IMAGE) if (self.root / folder).is_dir() else ()
            )
            self._deep[folder] = _index(
                (name, os.path.join(folder, image))
                for image in images
                for name in {image, os.path.basename(image)}
            )
        return self._deep[folder]


def _key(name: str) -> str:
    # A job's locale may be ASCII, and the disk's UTF-8.
    return folded(name.encode(errors="surrogateescape").decode(errors="replace")).replace("\\", "/")


def _index(names_and_paths: Iterable[tuple[str, str]]) -> Index:
    index: Index = defaultdict(list)
    for name, path in names_and_paths:
        index[key := _key(name)].append(path)
        # a.jpg.png is more likely the mask of a.jpg than its image.
        if IMAGE.search(key) and not IMAGE.search(stem := key.rpartition(".")[0]):
            index[stem].append(path)
    return index


def _closest(name: str, index: Index) -> list[str]:
    """The very name counts before an id, and that before one in another letter case."""
    if len(paths := index.get(_key(name), [])) < 2:
        return paths
    base, own = os.path.basename(name), {path: os.path.basename(path) for path in paths}
    whole = [path for path in paths if own[path] == base]
    return whole or [path for path in paths if own[path].rpartition(".")[0] == base] or paths
