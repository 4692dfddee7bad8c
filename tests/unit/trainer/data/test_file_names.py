"""Splits in the names of files, and files in another format than their reader's."""

import glob
import gzip
import io
import lzma
import pickle
import re
import sqlite3
import tarfile
import zipfile
from contextlib import closing

import h5py
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image
from scipy.io import savemat

from ringleader.trainer import Data, UsageError, read_idx, read_numpy, read_table
from ringleader.trainer.data.files.formats import format_of
from ringleader.trainer.data.files.listing import find_files
from ringleader.trainer.data.files.splits import refuse_split_folders, split_pattern
from tests.fixtures.feeding import scored

ANY = re.compile("")


def touch(folder, names):
    for name in names:
        (folder / name).touch()


@pytest.mark.parametrize("other", ["test", "unlabelled"])
def test_a_tfds_folder_is_read_one_split_at_a_time(tmp_path, other):
    (tmp_path / "dataset_info.json").write_text("{}")
    for split in ("train", other):
        for n in range(2):
            name = f"test_leaves-{split}.tfrecord-{n:05}-of-00002"
            with tf.io.TFRecordWriter(str(tmp_path / name)) as writer:
                writer.write(f"{split} {n}".encode())
    with pytest.raises(UsageError, match=rf"several splits \(.*{other}") as refusal:
        Data.from_tfrecords(tmp_path)
    pattern = re.search(r"such as (.*), or", str(refusal.value))[1]
    assert scored(Data.from_tfrecords(pattern)).tolist() == [b"train 0", b"train 1"]
    assert len(Data.from_tfrecords(tmp_path / "*.tfrecord-*")) == 4


@pytest.mark.parametrize(
    ("read", "names"),
    [
        (Data.from_tfrecords, ["train-00000-of-00001", "validation-00000-of-00001"]),
        (Data.from_tfrecords, ["coco_train.record-00000-of-00001", "coco_val.record"]),
        (Data.from_tfrecords, ["voc_trainval.record", "voc_test.record"]),
        (Data.from_tfrecords, ["coco_train.record", "coco_minival.record"]),
        (Data.from_hdf5, ["trainset.h5", "testset.h5"]),
        (Data.from_hdf5, ["train_dev1.h5", "test_dev1.h5"]),
        (Data.from_hdf5, ["test_rig_train.h5", "test_rig_test.h5"]),
        (Data.from_tar, ["in1k-train-0000.tar", "in1k-val-00.tar"]),
        (Data.from_hdf5, ["ply_data_train0.h5", "ply_data_test0.h5"]),
        (Data.from_hdf5, ["TrainSet.nc", "TESTING.nc"]),
    ],
)
def test_other_folders_of_several_splits_are_refused_too(tmp_path, read, names):
    touch(tmp_path, names)
    with pytest.raises(UsageError, match="several splits"):
        read(tmp_path)


def test_a_word_that_only_contains_a_splits_name_is_none(tmp_path):
    touch(tmp_path, ["train_1.h5", "latest.h5", "interval.h5", "device.h5"])
    assert len(find_files(tmp_path, ANY, "files")) == 4


def test_braces_in_a_folders_own_name_are_no_pattern(tmp_path):
    (folder := tmp_path / "lr={1,2}").mkdir()
    touch(folder, ["a.h5"])
    assert find_files(folder / "*.h5", ANY, "files") == [folder / "a.h5"]


def test_a_splits_pattern_matches_its_shards_alone(tmp_path):
    (folder := tmp_path / "a [1]").mkdir()
    own = [f"in-val-{n:02}.tar" for n in (9, 10)]
    touch(folder, [*own, "in-train-00.tar", "in-val-09.tar.idx", "val.json"])
    found = sorted(glob.glob(str(split_pattern(folder, "validation"))))
    assert found == [str(folder / name) for name in own]
    assert split_pattern(folder, "test") is None


def test_folders_of_splits_are_no_classes_but_a_train_may_be_one(tmp_path):
    refuse_split_folders(tmp_path, ["train", "truck"])
    refuse_split_folders(tmp_path, ["test tube", "bullet train"])
    with pytest.raises(UsageError, match=r"are splits \(annotations, train2017, val2017\)"):
        refuse_split_folders(tmp_path, ["train2017", "val2017", "annotations"])


def test_missing_shards_get_a_warning_but_shards_left_out_do_not(tmp_path, capsys):
    touch(tmp_path, ["a-0-of-3", "a-2-of-3"])
    find_files(tmp_path, ANY, "files")
    assert "only 2 of the 3 shards" in capsys.readouterr().err
    touch(tmp_path, ["a-1-of-3"])
    find_files(tmp_path / "a-[01]-*", ANY, "files")
    assert not capsys.readouterr().err


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        ("a-{0..2}.tar", r"a-1\.tar does not exist"),
        ("a-{0..99999999999999999999}.tar", "more than 1,000,000 names"),
        ("s3://bucket/a-{0..2}.tar", "is not a file.*download it"),
        ("pipe:cat a-0.tar", "is not a file"),
    ],
)
def test_a_pattern_that_cannot_be_followed_is_refused(tmp_path, monkeypatch, pattern, message):
    monkeypatch.chdir(tmp_path)
    touch(tmp_path, ["a-0.tar", "a-2.tar"])
    with pytest.raises(UsageError, match=message):
        Data.from_tar(pattern)


@pytest.fixture(scope="module")
def strangers(tmp_path_factory):
    """Files by what a message calls them. Their names give nothing away."""
    folder = tmp_path_factory.mktemp("strangers")
    names = ("tar archive", "zip archive", "SQLite", "MATLAB", "pickle", "xz", "Git LFS", "HDF5")
    files = {name: folder / str(n) for n, name in enumerate((*names, "NumPy", "an image", "gzip"))}
    with tarfile.open(files["tar archive"], "w") as archive:
        archive.addfile(tarfile.TarInfo("a.png"), io.BytesIO())
    with zipfile.ZipFile(files["zip archive"], "w") as archive:
        archive.writestr("a.png", "")
    with closing(sqlite3.connect(files["SQLite"])) as database:
        database.execute("create table a (b)")
    savemat(files["MATLAB"], {"x": 1}, appendmat=False)
    files["pickle"].write_bytes(pickle.dumps({"x": [1]}))
    files["xz"].write_bytes(lzma.compress(b"x"))
    files["gzip"].write_bytes(gzip.compress(b"x"))
    files["Git LFS"].write_text("version https://git-lfs.github.com/spec/v1\noid sha256:0\n")
    h5py.File(files["HDF5"], "w").close()
    with files["NumPy"].open("wb") as file:
        np.savez(file, x=1)
    Image.new("L", (1, 1)).save(files["an image"], "PNG")
    return files


@pytest.mark.parametrize(
    ("read", "own"),
    [
        (read_numpy, ["NumPy"]),
        (read_idx, ["gzip"]),
        (Data.from_hdf5, ["HDF5"]),
        (Data.from_tar, ["tar archive"]),
        (Data.from_tfrecords, ["gzip"]),
        (lambda path: scored(Data.from_images(path)), ["an image"]),
        (lambda path: read_table(path, {"a": int}), []),
    ],
)
def test_every_reader_names_a_format_that_is_not_its_own(strangers, read, own):
    for name in sorted(strangers.keys() - own):
        with pytest.raises(UsageError, match=f"it is [^;]*{name}"):
            read(strangers[name])


def test_a_folder_of_another_format_is_named(tmp_path, strangers):
    (tmp_path / "0.tar").write_bytes(strangers["tar archive"].read_bytes())
    with pytest.raises(UsageError, match=r"but 0\.tar is a tar archive; .*Data\.from_tar"):
        Data.from_tfrecords(tmp_path)


@pytest.mark.parametrize(
    "header", ["PAR1", "ORCID", "CDF", "ID3", "GRIB", "BZh", "PK", "Obj", "m" * 257 + "ustar 00"]
)
def test_text_that_begins_like_a_format_is_text(tmp_path, header):
    (path := tmp_path / "a.txt").write_text(f"{header}\tb\n1\t2\n\0\0")
    assert format_of(path) is None
