"""Naming the format of a file that was given to a reader of another."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from ringleader.configs.errors import DataError

_HEAD_BYTES = 4096
_ONESELF = "read it with its own library in Data.from_index"
_UNPACK = "unpack it first"
_DECOMPRESS = "decompress it first"
_TO_NUMPY = "save its arrays with numpy.savez, and use read_numpy"


class Format(NamedTuple):
    name: str  # what a reader calls it
    called: str  # what a message does
    advice: str
    start: bytes | None  # a pattern for the file's first bytes
    suffixes: str  # a pattern; a file goes by this only if the format has no start of its own


# The first that fits counts, so a format comes before the container that it is built on.
# fmt: off
FORMATS = (
    Format("LFS", "a Git LFS pointer, which only stands for the file", "run `git lfs pull`",
           rb"version https://git-lfs", ""),
    Format("HTML", "a web page, as a failed download leaves", "download the file again",
           rb"(?i)\s*<(!doctype html|html[ >])", ""),
    Format("tar", "a tar archive", "read WebDataset shards with Data.from_tar, and unpack others",
           rb".{257}ustar(\0|  \0)", r"tar"),
    Format("Parquet", "a Parquet table", "read it with read_table",
           rb"PAR1[\0-\x08\x15]", r"parquet|pq"),
    Format("Arrow", "an Arrow or Feather table", "save it as Parquet, and use read_table",
           rb"ARROW1\0|FEA1\0|\xff{4}..\0\0\x10\0\0\0", r"arrow|feather"),
    Format("ORC", "an ORC table", "save it as Parquet, and use read_table",
           rb"ORC(\0|.{0,2}[\0-\x08\x11]|\x0a.\x0a)", r"orc"),
    Format("Avro", "an Avro file", "save it as Parquet, and use read_table",
           rb"Obj\x01", r"avro"),
    Format("NumPy", "a NumPy file", "read it with read_numpy",
           rb"\x93NUMPY|PK\x03\x04.{26}[^\0]{1,200}?\.npy", r"np[yz]"),
    Format("HDF5", "an HDF5, NetCDF-4 or MATLAB 7.3 file", "read it with Data.from_hdf5",
           rb"(.{512}|.{1024}|.{2048})?\x89HDF\r\n\x1a\n", r"h5|hdf5|he5|nc4?"),
    Format("NetCDF", "a classic NetCDF file", "read it with Data.from_hdf5",
           rb"CDF[\x01\x02\x05]", ""),
    Format("HDF4", "an HDF4 file", "convert it with h4toh5, and use Data.from_hdf5",
           rb"\x0e\x03\x13\x01", r"hdf|h4"),
    Format("MATLAB", "a MATLAB file from before version 7.3",
           "load it with scipy.io.loadmat for Data.from_arrays", rb"MATLAB 5\.0 MAT", r"mat"),
    Format("GRIB", "a GRIB file", "convert it to NetCDF, and use Data.from_hdf5",
           rb"GRIB...[\x01\x02]", r"gri?b2?"),
    Format("FITS", "a FITS file", _ONESELF, rb"SIMPLE  = {20}T", r"fits"),
    Format("DICOM", "a DICOM file", _ONESELF, rb".{128}DICM\x02\0", r"dcm"),
    Format("NIfTI", "a NIfTI volume", _ONESELF, rb".{344}n\+1\0|.{4}n\+2\0", r"nii(\.gz)?"),
    Format("SQLite", "an SQLite database", _ONESELF, rb"SQLite format 3\0", r"sqlite3?"),
    Format("LMDB", "an LMDB database", _ONESELF, rb".{16}\xde\xc0\xef\xbe", r"l?mdb"),
    Format("RecordIO", "an MXNet RecordIO file", _ONESELF, rb"\x0a\x23\xd7\xce", r"rec"),
    Format("ArrayRecord", "an ArrayRecord or Riegeli file", _ONESELF,
           rb"\x83\xaf\x70\xd1\x0d\x88\x4a\x3f", r"(array_record|riegeli)(-\d+-of-\d+)?"),
    Format("safetensors", "a safetensors file", _TO_NUMPY, rb'...\0{5}\{ ?"', r"safetensors"),
    Format("PyTorch", "a PyTorch file", _TO_NUMPY,
           rb"PK\x03\x04.{26}[^\0]{0,200}?data\.pkl", r"pth?"),
    Format("Excel", "an Excel or OpenDocument file", "save the sheet as CSV, and use read_table",
           rb"\xd0\xcf\x11\xe0|PK\x03\x04.{26}(\[Content_Types|_rels/|docProps/|xl/|mimetype)",
           r"xls[xmb]?|ods"),
    Format("zip", "a zip archive", _UNPACK, rb"PK\x03\x04", r"zip"),
    Format("gzip", "compressed with gzip", _DECOMPRESS, rb"\x1f\x8b\x08", r"t?gz"),
    Format("bzip2", "compressed with bzip2", _DECOMPRESS, rb"BZh\d1AY&SY", r"bz2"),
    Format("xz", "compressed with xz", _DECOMPRESS, rb"\xfd7zXZ\0", r"xz"),
    Format("zstd", "compressed with Zstandard", _DECOMPRESS, rb"\x28\xb5\x2f\xfd", r"zst"),
    Format("LZ4", "compressed with LZ4", _DECOMPRESS, rb"\x04\x22\x4d\x18", r"lz4"),
    Format("7z", "a 7-Zip archive", _UNPACK, rb"7z\xbc\xaf\x27\x1c", r"7z"),
    Format("RAR", "a RAR archive", _UNPACK, rb"Rar!\x1a\x07", r"rar"),
    Format("pickle", "a Python pickle, which could run code and is never loaded", _TO_NUMPY,
           rb"\x80([\x04\x05]\x95|[\x02\x03][]}(c])", r"pkl|pickle"),
    Format("image", "an image", "read it with Data.from_images",
           rb"\xff\xd8\xff|\x89PNG|GIF8[79]a|II[*+]\0|MM\0[*+]|RIFF....WEBP", r"jpe?g|png|tiff?"),
    Format("HEIF", "a HEIC or AVIF image", "convert it to JPEG or PNG",
           rb"\0...ftyp(hei[cx]|mif1|avif)", r"hei[cf]|avif"),
    Format("EXR", "an OpenEXR image", _ONESELF, rb"\x76\x2f\x31\x01", r"exr"),
    Format("media", "a video or sound file", _ONESELF,
           rb"\0...ftyp|\x1a\x45\xdf\xa3|RIFF....(AVI |WAVE)|fLaC[\0\x80]|OggS\0|ID3[\x02-\x04]",
           r"mp[34]|mov|mkv|webm|avi|wav|flac|ogg"),
    Format("PDF", "a PDF document", "export its content", rb"%PDF-\d", r"pdf"),
    Format("TFRecord", "a TFRecord file", "read it with Data.from_tfrecords",
           None, r"tfrec(ords?)?(-\d+-of-\d+)?"),
    Format("JSON", "a JSON file", "load it with the json module for Data.from_arrays",
           None, r"jsonl?|ndjson"),
    Format("CSV", "a CSV table", "read it with read_table", None, r"[ct]sv"),
    Format("Zarr", "a Zarr store", _ONESELF, None, r"zarr|zarray|zgroup"),
)
# fmt: on


def format_of(path: str | Path) -> Format | None:
    """None also for what cannot be opened, of which its reader has more to say."""
    try:
        with open(path, "rb") as file:
            head = file.read(_HEAD_BYTES)
    except OSError:
        head = b""
    for known in FORMATS:
        if re.match(known.start, head, re.DOTALL) if known.start else _named(path, known):
            return known
    return None


def refuse_other_format(path: str | Path, wanted: str, *own: str) -> None:
    """Raises if the file is in a known format whose name is not among `own`.

    `wanted` is what the reader takes, such as "a table".
    """
    if (found := format_of(path)) and found.name not in own:
        raise DataError(f"cannot read {path} as {wanted}: it is {found.called}; {found.advice}")


def what_else(paths: Iterable[str | Path]) -> str:
    """The end of a message that a folder has none of the wanted files: what it has."""
    named = [(n, path) for path in paths for n, known in enumerate(FORMATS) if _named(path, known)]
    if not named or not (found := format_of(path := min(named, key=lambda pair: pair[0])[1])):
        return ""
    return f", but {os.path.basename(path)} is {found.called}; {found.advice}"


def _named(path: str | Path, known: Format) -> bool:
    return bool(known.suffixes and re.search(rf"\.({known.suffixes})$", str(path), re.IGNORECASE))
