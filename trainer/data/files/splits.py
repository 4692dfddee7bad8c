"""What the names of shards tell: the split that each belongs to, and how many there should be."""

import glob
import os
import re
import sys
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from functools import reduce
from operator import and_
from pathlib import Path

from ringleader.configs.errors import DataError

_SPLITS = {
    **dict.fromkeys(("train", "training", "trainset", "traindata"), "train"),
    **dict.fromkeys(("val", "valid", "validate", "validation", "dev", "eval"), "validation"),
    **dict.fromkeys(("valset", "valdata", "validset", "devset", "evaluation"), "validation"),
    **dict.fromkeys(("test", "testing", "testset", "testdata"), "test"),
    **{name: name for name in ("trainval", "minival", "testdev", "holdout", "heldout")},
}
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
# Beside this file, a split may have any name: <dataset>-<split>.tfrecord-00000-of-00001.
_TFDS_INFO = "dataset_info.json"
_TFDS_SHARD = re.compile(r"[^-]+-(.+)\.\w+-\d+-of-\d+")
_NUMBERED = re.compile(r"(.*[-_])(\d+)(-of-(\d+).*)")
_SHARD = re.compile(r"[^.].*(\.(tar|tfrec(ords?)?|records?)(-\d+)?|[-_]\d+-of-\d+)", re.IGNORECASE)


def refuse_several_splits(folder: Path, names: Sequence[str]) -> None:
    """Read as one, they would put test examples among the training ones."""
    splits = _by_split(folder, names)
    if len(splits) > 1:
        patterns = [_pattern(splits[s]) for s in sorted(splits, key=lambda s: (s != "train", s))]
        raise DataError(
            f"{os.path.abspath(folder)} holds the files of several splits "
            f"({', '.join(sorted(splits))}); name one split's by a pattern, such as "
            f"{folder / patterns[0]}, or pass a list of patterns to read several as one"
        )


def refuse_split_folders(root: Path, folders: Collection[str]) -> None:
    """For sub-folders that are about to become classes. A train may be one, beside a truck."""
    splits = [_SPLITS.get(_only_word(name)) for name in folders]
    if len({*splits} - {None}) > 1 and 2 * splits.count(None) <= len(splits):
        raise DataError(
            f"the folders in {os.path.abspath(root)} are splits ({', '.join(sorted(folders))}), "
            "not classes; name one of them, or pass classes=[...] if they are classes"
        )


def split_pattern(folder: Path, split: str) -> Path | None:
    """A pattern for the tar or TFRecord shards in the folder whose names hold this split's."""
    names = sorted(filter(_SHARD.fullmatch, os.listdir(folder))) if folder.is_dir() else []
    own = _by_split(folder, names).get(split)
    if not own:
        return None
    return folder / own[0] if len(own) == 1 else Path(glob.escape(str(folder)), _pattern(own))


def warn_of_missing_shards(paths: Iterable[Path]) -> None:
    """A download that broke off leaves fewer than the names count. So does taking a sample."""
    series = {
        (path.parent, parts[1], len(parts[2]), parts[3], int(parts[4]))
        for path in paths
        if (parts := _NUMBERED.fullmatch(path.name))
    }
    for folder, start, digits, end, count in sorted(series):
        sibling = re.compile(rf"{re.escape(start)}\d+{re.escape(end)}")
        if (found := sum(1 for name in os.listdir(folder) if sibling.fullmatch(name))) < count:
            print(
                f"warning: there are only {found} of the {count} shards "
                f"{folder / start}{'?' * digits}{end}",
                file=sys.stderr,
            )


def _by_split(folder: Path, names: Iterable[str]) -> dict[str, list[str]]:
    is_tfds, splits = (folder / _TFDS_INFO).is_file(), dict[str, list[str]]()

    def named(name: str) -> list[str]:
        if is_tfds and (shard := _TFDS_SHARD.fullmatch(name)):
            return [shard[1]]
        return [_SPLITS[w] for w in map(str.lower, _WORD.findall(name)) if w in _SPLITS]

    found = {name: own for name in names if (own := named(name))}
    # A word that all have, as in train_dev1 and test_dev1, tells none from another.
    common = reduce(and_, map(Counter, found.values())) if found else Counter[str]()
    for name, own in found.items():
        telling = [split for split in own if own.count(split) > common[split]]
        # The last, since the dataset's own name comes first.
        splits.setdefault((telling or own)[-1], []).append(name)
    return splits


def _only_word(name: str) -> str:
    """As in train2017 and test_set."""
    words = [w for w in map(str.lower, _WORD.findall(name)) if w not in ("set", "data", "images")]
    return words[0] if len(words) == 1 else ""


def _pattern(names: Sequence[str]) -> str:
    if len(names) == 1:
        return names[0]
    start = os.path.commonprefix(names).rstrip("0123456789")  # noqa: RUF071
    end = os.path.commonprefix([name[len(start) :][::-1] for name in names])[::-1]  # noqa: RUF071
    return f"{glob.escape(start)}*{glob.escape(end.lstrip('0123456789'))}"
