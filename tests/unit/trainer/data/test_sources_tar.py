"""WebDataset shards, as GNU tar and Python's tarfile write them."""

import gzip
import io
import os
import subprocess
import tarfile

import numpy as np
import pytest

from ringleader.trainer import Data, UsageError
from ringleader.trainer.data.feed import Feed
from ringleader.trainer.data.files import tar_index
from ringleader.trainer.data.sources.tar import Tars
from tests.fixtures.feeding import one_by_one, scored, trained_on


def shard(path, members):
    with tarfile.open(path, "w") as archive:
        for name, content in members.items() if isinstance(members, dict) else members:
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return path


def numbered(path, numbers):
    parts = (("jpg", b"image %d\0"), ("cls", b"%d"))
    return shard(path, {f"{n:03}.{kind}": text % n for n in numbers for kind, text in parts})


def saved(save, *arrays, **named):
    save(file := io.BytesIO(), *arrays, **named)
    return file.getvalue()


def listed(data):
    return {name: values.tolist() for name, values in scored(data).items()}


@pytest.fixture
def shards(tmp_path):
    for name, numbers in (("08", range(5)), ("09", ()), ("10", range(5, 12))):
        numbered(tmp_path / f"part-{name}.tar", numbers)
    return tmp_path


@pytest.mark.parametrize("files", ["", "part-*.tar", "part-{08..10}.tar", "part-{08,10}.tar"])
def test_examples_run_on_from_shard_to_shard(shards, files):
    assert listed(Data.from_tar(shards / files)) == {
        "cls": list(range(12)),
        "jpg": [b"image %d\0" % n for n in range(12)],
    }


@pytest.mark.parametrize("ranks", [1, 3])
def test_training_has_the_order_of_any_other_source(shards, ranks):
    found = trained_on(Data.from_tar(shards, ["cls"]), 2, 6, ranks, seed=5)
    assert found["cls"].tolist() == np.random.default_rng([5, 0]).permutation(12).tolist()


def test_the_index_has_the_labels_for_balancing(shards):
    assert Tars(shards, {"label": "cls"}).labels().tolist() == list(range(12))
    shard(shards / "part-09.tar", {"a.cls": b"40", "b.jpg": b"", "b.cls": b"-1\n"})
    fields = {"image": "jpg", "label": "cls"}
    assert Tars(shards, fields, skip_incomplete=True).labels()[4:7].tolist() == [4, -1, 5]
    shard(shards / "part-09.tar", {"a.cls": b"cat"})
    assert Tars(shards, {"label": "cls"}).labels() is None


def test_each_extension_is_decoded_as_webdataset_has_it(tmp_path):
    array = np.arange(6.0).reshape(2, 3)
    members = {
        "v1.2/a.CLS": "\ufeff7\r\n".encode(),
        "v1.2/a.txt": "né\n".encode(),
        "v1.2/a.json": b'{"a": 1}',
        "v1.2/a.left.npy": saved(np.save, array),
        "v1.2/a.npz": saved(np.savez, x=array),
        "v1.2/a.id.gz": gzip.compress(b"-3"),
        "v1.2/a.pyd": b"\x80\x04 never loaded",
    }
    path = shard(tmp_path / "a.tar", members)
    np.testing.assert_equal(
        one_by_one(Data.from_tar(path)),
        [
            {"cls": 7, "txt": "né\n".encode(), "json": b'{"a": 1}', "left.npy": array}
            | {"npz": {"x": array}, "id.gz": -3, "pyd": b"\x80\x04 never loaded"}
        ],
    )
    assert listed(Data.from_tar(path, {"name": "__key__"})) == {"name": [b"v1.2/a"]}


@pytest.mark.parametrize("kind", ["gnu", "pax", "ustar"])
def test_gnu_tar_may_scatter_and_link_members_and_macos_add_its_own(tmp_path, kind):
    deep = f"./{'é' * 30}/{'d' * 60}"
    files = {f"{deep}/b.cls": "2", "./a.txt": "one", f"{deep}/b.txt": "two", "./a.cls": "1"}
    added = ["./._a.txt", "./__MACOSX/z.txt", "./.DS_Store", "./README", "./__meta__/z.txt"]
    for name, text in (files | dict.fromkeys(added, "x")).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    os.link(tmp_path / "a.cls", tmp_path / "c.cls")
    os.symlink("a.txt", tmp_path / "c.txt")
    names = [".", *added, *files, "./c.cls", "./c.txt"]
    command = ["tar", "cf", "a.tar", f"--format={kind}", "--no-recursion", *names]
    subprocess.run(command, cwd=tmp_path, check=True)
    found = listed(Data.from_tar(tmp_path / "a.tar"))
    assert found == {"cls": [2, 1, 1], "txt": [b"two", b"one", b"one"]}


def test_joined_shards_may_repeat_their_keys(tmp_path):
    (tmp_path / "a.tar").write_bytes(numbered(tmp_path / "b.tar", range(2)).read_bytes() * 2)
    assert listed(Data.from_tar(tmp_path / "a.tar"))["cls"] == [0, 1, 0, 1]


def test_a_key_that_lacks_a_field_is_refused_unless_it_is_provided_for(tmp_path):
    members = {"a.jpg": b"A", "a.cls": b"0", "b.png": b"B", "b.cls": b"1", "c.jpg": b"C"}
    path = shard(tmp_path / "a.tar", members)
    with pytest.raises(UsageError, match=r"a\.tar: 1 of its 3 keys, such as c, have no \.cls"):
        Data.from_tar(path)
    with pytest.raises(UsageError, match="extension clss; did you mean cls"):
        Data.from_tar(path, ["clss"])
    assert listed(Data.from_tar(path, {"x": "jpg;png"})) == {"x": [b"A", b"B", b"C"]}
    data = Data.from_tar(path, {"x": "png", "y": "cls"}, skip_incomplete=True)
    assert listed(data) == {"x": [b"B"], "y": [1]}


def test_arrays_may_vary_and_a_misfit_is_named(tmp_path):
    path = shard(tmp_path / "a.tar", {f"k{n}.npy": saved(np.save, np.ones(n)) for n in (1, 2)})
    assert [len(x["npy"]) for x in one_by_one(Data.from_tar(path, varying=True))] == [1, 2]
    padded = trained_on(Data.from_tar(path, varying=True).padded(), 1, 2)
    assert sorted(padded["npy"].tolist()) == [[1, 0], [1, 1]]
    with pytest.raises(UsageError, match=r"a\.tar, key k2 is .*float32\[2\]"):
        scored(Data.from_tar(path))


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"a.cls": b"cat"}, r"key a: its \.cls cannot be read: 'cat' is not a whole number"),
        ({"a.npy": saved(np.save, np.array([{}]))}, r"key a: its \.npy cannot be read"),
        ([("a.cls", b"1"), ("a.cls", b"2")], r"holds a\.cls twice"),
        ({"a.1.jpg": b"", "b.2.jpg": b""}, "a key ends at the first dot"),
        ({f"a.{n}.jpg": b"" for n in range(257)}, "more than 256 extensions"),
        ({"README": b""}, "holds no files with names such as"),
    ],
)
def test_members_that_make_no_examples_are_named(tmp_path, members, message):
    with pytest.raises(UsageError, match=message):
        scored(Data.from_tar(shard(tmp_path / "a.tar", members)))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda raw: raw[:2048], "cut short or damaged at or after 000.cls"),
        (lambda raw: raw[:2563], "cut short or damaged at or after 001.jpg"),
        (lambda raw: raw[:2048] + b"?" + raw[2049:], "cut short or damaged"),
        (lambda raw: raw[:2048] + bytes(512) + raw[2560:], "cut short or damaged"),
        (lambda raw: raw[:2048] + bytes(2 << 20), "cut short or damaged"),
        (lambda raw: b"", "is not a tar"),
        (gzip.compress, "compressed with gzip; decompress it"),
    ],
)
def test_a_shard_that_is_not_whole_is_refused(tmp_path, change, message):
    path = numbered(tmp_path / "a.tar", range(3))
    path.write_bytes(change(path.read_bytes()))
    with pytest.raises(UsageError, match=message):
        Data.from_tar(path)


def test_a_bad_member_can_be_tolerated(tmp_path):
    path = shard(tmp_path / "a.tar", {"a.cls": b"0", "b.cls": b"?", "c.cls": b"2"})
    faults = []
    feed = Feed(Data.from_tar(path), "train", 0, False, allowance=1)
    (batch,) = feed.batches([np.arange(3)], 3, faults.extend)
    assert batch["cls"].numpy()[::2].tolist() == [0, 2]
    assert len(faults) == 1 and "a.tar, key b" in str(faults[0])


def test_a_link_out_of_the_shard_is_refused(tmp_path):
    os.symlink("../photos/a.jpg", tmp_path / "a.jpg")
    subprocess.run(["tar", "cf", "a.tar", "a.jpg"], cwd=tmp_path, check=True)
    with pytest.raises(UsageError, match=r"a\.jpg is a link to \.\./photos/a\.jpg"):
        Data.from_tar(tmp_path / "a.tar")


def test_a_shard_is_indexed_once_and_again_when_it_changes(shards, monkeypatch):
    earlier, scanned, members = Data.from_tar(shards), [], tar_index.examples_in
    monkeypatch.setattr(tar_index, "examples_in", lambda x: scanned.append(x.name) or members(x))
    numbered(shards / "part-10.tar", range(20, 40))
    assert len(Data.from_tar(shards)) == 25
    assert scanned == ["part-10.tar"]
    with pytest.raises((UsageError, FileNotFoundError), match=r"part-10\.tar"):
        scored(earlier)


def test_a_shard_that_is_rewritten_under_its_index_is_noticed(tmp_path):
    data = Data.from_tar(path := numbered(tmp_path / "a.tar", range(3)))
    numbered(path, range(3, 6))
    with pytest.raises(UsageError, match="not where the index says"):
        scored(data)
