"""The examples of a set of WebDataset shards, numbered in the order of the files."""

import gzip
import io
import re
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ringleader.configs.errors import ApiError, DataError, suggestion
from ringleader.trainer.data.files.cache import for_each_shard
from ringleader.trainer.data.files.listing import Files, find_files
from ringleader.trainer.data.files.origins import PLACES
from ringleader.trainer.data.files.tar_index import DOTS, KEY, TarShard
from ringleader.trainer.data.files.tar_members import MAX_MEMBER_BYTES, integer
from ringleader.trainer.data.order import Positions, Seeds
from ringleader.trainer.data.sources.sharded import Sharded
from ringleader.trainer.data.sources.source import Field, Nest, as_array, for_tensorflow, map_nest

# Compressed shards match too, so that they are refused and not passed over.
TAR = re.compile(r"\.(tar(\.(gz|bz2|xz|zst|lz4))?|tgz)$", re.IGNORECASE)
IMAGE_FIELD = "jpg;jpeg;png;webp;bmp;gif;tif;tiff;ppm;pgm"

_INTEGERS = {"cls", "cls2", "index", "inx", "id"}  # as WebDataset decodes them


class Tars(Sharded):
    def __init__(
        self,
        files: Files,
        fields: Sequence[str] | Mapping[str, str] | None = None,
        *,
        varying: bool = False,
        skip_incomplete: bool = False,
    ) -> None:
        self._shards = for_each_shard(TarShard.indexed, _find(files))
        self.extensions = {name for shard in self._shards for name in shard.extensions}
        if not self.extensions:
            raise DataError(f"{files} holds no files with names such as 0001.jpg")
        self._fields = self._chosen(fields)
        self._columns = [list(map(shard.columns, self._fields.values())) for shard in self._shards]
        self._kept = [self._complete(shard, skip_incomplete) for shard in self._shards]
        super().__init__(self._shards, map(len, self._kept))
        self.varying = varying

    def read(self, indices: Positions, seeds: Seeds) -> Nest:
        items = [self._item(place, number) for place, number in self._locate(indices)]
        return {
            name: self._stacked(name, values, indices)
            for name, values in zip(self._fields, zip(*items, strict=True), strict=True)
        }

    def describe(self, index: int) -> str:
        return self._where(*next(self._locate(np.array([index]))))

    def labels(self) -> np.ndarray | None:
        if self._fields.get("label") != ["cls"]:
            return None
        parts = [shard.labels(kept) for shard, kept in zip(self._shards, self._kept, strict=True)]
        known = [part for part in parts if part is not None]
        return np.concatenate(known) if len(known) == len(parts) else None

    def fingerprint(self) -> Iterator[bytes]:
        yield repr(self._fields).encode()
        yield from super().fingerprint()

    def _chosen(self, fields: Sequence[str] | Mapping[str, str] | None) -> dict[str, list[str]]:
        """Each field's extensions, of which an example's first counts."""
        if fields is None:
            return {extension: [extension] for extension in sorted(self.extensions)}
        names = [fields] if isinstance(fields, str) else fields
        texts = dict(names) if isinstance(names, Mapping) else {name: name for name in names}
        if not texts or not all(isinstance(text, str) for text in texts.values()):
            raise ApiError(f'fields names extensions, as in ["jpg", "cls"], not {fields!r}')
        chosen = {
            name: [part.strip().lstrip(".").lower() for part in text.split(";")]
            for name, text in texts.items()
        }
        for name, extensions in chosen.items():
            if {KEY, *self.extensions}.isdisjoint(extensions):
                others = " or the other shards" * (len(self._shards) > 1)
                raise DataError(
                    f"no file in {self._shards[0].path}{others} "
                    f"has the extension {texts[name]}; "
                    f"{suggestion(extensions[0], sorted(self.extensions))[:200]}"
                    f"{self._about_dots(self.extensions)}"
                )
        return chosen

    @staticmethod
    def _about_dots(extensions: Iterable[str]) -> str:
        return f" ({DOTS})" * any("." in extension for extension in extensions)

    def _complete(self, shard: TarShard, skip: bool) -> range | np.ndarray:
        """The numbers of the examples that have every field."""
        counts = shard.extensions | {KEY: shard.count}
        having = {
            ";".join(extensions): shard.having(extensions)
            for extensions in self._fields.values()
            if all(counts.get(extension, 0) < shard.count for extension in extensions)
        }
        for field, has in having.items():
            if not (skip or has.all()):
                raise DataError(
                    f"{shard.path}: {np.sum(~has)} of its {shard.count} keys, such as "
                    f"{shard.key(int(has.argmin()))}, have no .{field} file"
                    f"{self._about_dots(shard.extensions)}. Choose extensions or alternatives, as "
                    'in fields={"image": "jpg;png"}, or pass skip_incomplete=True'
                )
        if all(has.all() for has in having.values()):
            return range(shard.count)
        return np.flatnonzero(np.all(list(having.values()), axis=0))

    def _locate(self, indices: Positions) -> Iterator[tuple[int, int]]:
        """An example's number in its shard also counts those that were left out."""
        return ((place, int(self._kept[place][row])) for place, row in super()._locate(indices))

    def _where(self, place: int, number: int) -> str:
        shard = self._shards[place]
        try:
            return f"{shard.path}, key {shard.key(number)}"
        except (OSError, DataError):  # this may be the very error that is being reported
            return f"{shard.path}, example {number}"

    def _item(self, place: int, number: int) -> list[Any]:
        values = []
        for extension, content in self._shards[place].read(number, self._columns[place]):
            try:
                values.append(_decoded(extension, content))
            except (
                DataError,
                ValueError,
                EOFError,
                OSError,
                zlib.error,
                zipfile.BadZipFile,
            ) as error:
                where = self._where(place, number)
                raise DataError(f"{where}: its .{extension} cannot be read: {error}") from None
        return values

    def _stacked(self, name: str, values: Sequence[Any], indices: Positions) -> Nest:
        if all(isinstance(value, bytes) for value in values):
            return np.array(values, object)
        if all(isinstance(value, int) for value in values):
            return np.array(values, np.int64)
        arrays = [map_nest(lambda x: for_tensorflow(as_array(x)), value) for value in values]
        layouts = [{name: map_nest(lambda a: Field(a.dtype, a.shape), item)} for item in arrays]
        for index, layout in zip(indices.tolist(), layouts, strict=True):
            if layout != layouts[0]:
                raise self.mismatch(index, layout, int(indices[0]), layouts[0])
        return map_nest(lambda *parts: np.stack(parts), *arrays)


def _find(files: Files) -> list[Path]:
    try:
        return find_files(files, TAR, "tar files")
    except DataError as error:
        for name, place in PLACES.items():
            if str(files) == str(place.local) and place.local.is_dir() and place.original.is_file():
                raise DataError(
                    f"staging has unpacked paths.{name}, so {error}; for Data.from_tar, name and "
                    "stage the folder that holds the shards"
                ) from None
        raise


def _decoded(extension: str, content: bytes) -> Any:
    """The last part of the extension counts. Images stay encoded, for TensorFlow's threads."""
    rest, _, last = extension.rpartition(".")
    if last == "gz":
        with gzip.open(io.BytesIO(content)) as file:
            if len(plain := file.read(MAX_MEMBER_BYTES + 1)) > MAX_MEMBER_BYTES:
                raise DataError("it must unpack to under 2 GiB")
        return _decoded(rest, plain)
    if last in _INTEGERS:
        if (number := integer(content)) is None:
            raise DataError(f"{content[:40].decode(errors='replace')!r} is not a whole number")
        return number
    if last == "npy":
        return as_array(np.lib.format.read_array(io.BytesIO(content)))
    if last == "npz":
        with np.lib.npyio.NpzFile(io.BytesIO(content)) as arrays:
            return {name: as_array(arrays[name]) for name in arrays}
    return content
