"""Which of a config's paths are read from a copy on each node, and which lead into a tar."""

import os
import re
import tarfile
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from ringleader.configs.loader import expand_path
from ringleader.configs.schema import Config
from ringleader.configs.task_name import BUILT_IN

TAR_SUFFIX = re.compile(r"\.(tar(\.(gz|bz2|xz|zst))?|tgz|tbz2?|txz)$", re.IGNORECASE)


class StagedPath(NamedTuple):
    name: str
    path: Path  # as the task would have it without staging
    source: Path  # what is copied: that path, or the tar that it leads into
    is_tar: bool  # one that is unpacked


def staged_names(config: Config) -> list[str]:
    """Those of resources.stage, and those that mean nothing unless a tar is unpacked.

    A built-in task reads no single tar itself but a shard with labels, whereas a user's may.
    """
    names = list(config.resources.stage)
    for name, text in config.paths.items():
        path = Path(text)
        with suppress(KeyError):
            path = expand_path(text)
        means_contents = config.task in BUILT_IN or text.endswith("/")
        tar = _tar_to_unpack(config, name, path)
        if name not in names and tar and (means_contents or tar != path):
            names.append(name)
    return names


def staged_path(config: Config, name: str) -> StagedPath:
    """KeyError names a variable that is not set."""
    path = expand_path(config.paths[name])
    tar = _tar_to_unpack(config, name, path)
    return StagedPath(name, path, tar or path, tar is not None)


def _tar_to_unpack(config: Config, name: str, path: Path) -> Path | None:
    tar = next(filter(_is_tar, (*reversed(path.parents), path)), None)
    is_split = config.task == "classify" and name in ("train", "validation", "test")
    if is_split and tar == path and not config.paths[name].endswith("/") and _has_labels(path):
        return None
    return tar


def _has_labels(path: Path) -> bool:
    """Whether it is a WebDataset shard with .cls members, which unpacked would label nothing."""
    with suppress(OSError, tarfile.TarError), tarfile.open(path, "r:") as archive:
        return any(member.name.lower().endswith(".cls") for member in islice(archive, 64))
    return False


def _is_tar(path: Path) -> bool:
    return bool(TAR_SUFFIX.search(path.name)) and os.path.isfile(path)
