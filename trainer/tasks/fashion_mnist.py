"""Fashion-MNIST (Xiao, Rasul and Vollgraf, Zalando Research, 2017; MIT licence)."""

import gzip
import hashlib
import urllib.request
import zlib
from functools import cache
from pathlib import Path

import numpy as np

from ringleader.cluster.files import cache_folder, locked, write_atomically
from ringleader.trainer import UsageError, read_idx

DEBIAN = Path("/usr/share/datasets/fashion-mnist")
URL = "https://storage.googleapis.com/tensorflow/tf-keras-datasets"
# Of the uncompressed files, since mirrors compress them differently.
SHA256 = {
    "t10k-images-idx3-ubyte": "5b4141f0afbad91edebe8549f8fcffe087ea10ca49f1dbef5c9a5cd8815ce37b",
    "t10k-labels-idx1-ubyte": "0402a96d92fd2663957122ceb108a494c5af83dab82d92729df917d7dec38c34",
    "train-images-idx3-ubyte": "c59f468a2f672dc815687fe0f83887768d799fd8a3f3276145d20f83aa44d888",
    "train-labels-idx1-ubyte": "bad3541b69d912435c50bb6ba87bec294ff4f6a2e1246121d8633921760443d9",
}


@cache
def load(test: bool, folder: Path | None) -> tuple[np.ndarray, np.ndarray]:
    """Images of shape (count, 28, 28, 1) and labels."""
    part = "t10k" if test else "train"
    images = read_idx(find(f"{part}-images-idx3-ubyte", folder))
    return images[..., None], read_idx(find(f"{part}-labels-idx1-ubyte", folder))


def find(name: str, folder: Path | None) -> Path:
    """A file from the user's folder, or else Debian's package, or else a download."""
    place = folder or DEBIAN
    for path in (place / f"{name}.gz", place / name):
        if path.is_file():
            return path
    if folder:
        raise UsageError(f"paths.data: {folder} has neither {name}.gz nor {name}")
    path = cache_folder("fashion-mnist", f"{name}.gz")
    if not path.is_file():
        with locked(path.with_suffix(".lock")):  # one rank downloads, and the others wait
            if not path.is_file():
                _download(name, path)
    return path


def _download(name: str, path: Path) -> None:
    url = f"{URL}/{name}.gz"
    print(f"downloading {url}", flush=True)
    try:
        with urllib.request.urlopen(url, timeout=30) as response:
            packed = response.read()
        if hashlib.sha256(gzip.decompress(packed)).hexdigest() != SHA256[name]:
            raise OSError("its checksum is wrong")
    except (OSError, EOFError, zlib.error) as error:
        raise UsageError(
            f"cannot download {url}: {error}. Install Debian's dataset-fashion-mnist, or put the "
            "four IDX files in a folder and pass paths.data=FOLDER"
        ) from None
    write_atomically(path, packed, shared=True)
