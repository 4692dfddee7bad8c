"""`ringleader pack`, and reading its shards back."""

import os
import signal

import h5py
import numpy as np
import psutil
import pytest
import tensorflow as tf

from ringleader.trainer import Data, UsageError
from ringleader.trainer.data.files import shard
from ringleader.trainer.data.packing.images import Settings
from ringleader.trainer.data.packing.shards import pack
from tests.fixtures.feeding import one_by_one, scored
from tests.fixtures.pictures import CLASSES, LABELS, assert_colours, write_pictures
from tests.rigs.product import finish, ringleader, start, until


@pytest.fixture
def images(tmp_path):
    return write_pictures(tmp_path / "it's $(images)")


@pytest.fixture
def target(tmp_path):
    (tmp_path / "packed").mkdir()
    return tmp_path / "packed"


@pytest.fixture
def recordings(tmp_path):
    (folder := tmp_path / "recordings").mkdir()
    for name, steps in (("a", 12), ("b", 3)):
        with h5py.File(folder / f"{name}.hdf5", "w") as file:
            file["object_name"], file["is_gripping"] = name, steps > 5
            file["video"] = np.random.default_rng(0).integers(256, size=(2, 8, 9, 3), dtype="u1")
            for n in range(steps):
                file[f"step_{n}/camera"] = np.full((16, 20, 3), (20 * n, 0, 255), "u1")
                file[f"step_{n}/depth"] = np.full((16, 20), 1000 + n, ">u2")
                file[f"step_{n}/timestamp"] = 1.5e9 + n / 10
    return folder


def test_the_command_packs_a_folder_that_reads_back_with_no_indexing(images, tmp_path, monkeypatch):
    target = tmp_path / "new" / "packed"
    printed = ringleader("pack", images, target).expect(0).stdout
    assert "packed 8 images in 3 classes as 1 shard" in printed
    assert all(word in printed for word in ("before", "after", "Data.from_pack("))
    assert os.listdir(target.parent) == ["packed"]
    monkeypatch.setattr(shard, "_scan", lambda *_: pytest.fail("it was indexed again"))
    data = Data.from_pack(target)
    found = one_by_one(data)
    assert_colours([item["image"] for item in found])
    assert (data.classes, [item["label"] for item in found]) == (CLASSES, LABELS)


def test_an_existing_folder_is_left_alone(images, target):
    (target / "mine").write_text("precious")
    assert "already exists" in ringleader("pack", images, target).expect(2).stderr
    assert os.listdir(target) == ["mine"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_pack_leaves_nothing(images, tmp_path, number):
    process = start("pack", images, tmp_path / "out" / "packed")
    children = until(psutil.Process(process.pid).children, "the packing process", process)
    process.send_signal(number)
    finish(process).expect(130)
    assert os.listdir(tmp_path / "out") == []
    until(lambda: not children[0].is_running() or children[0].status() == "zombie", "its end")


def test_tensorflow_reads_the_shards_and_a_jpeg_is_not_compressed_again(images, target):
    done = pack(images, target, Settings(shard_bytes=1500))
    files = sorted(target.glob("*.tfrecord"))
    records = tf.data.TFRecordDataset(list(map(str, files))).as_numpy_iterator()
    features = [tf.train.Example.FromString(record).features.feature for record in records]
    encoded = [feature["image/encoded"].bytes_list.value[0] for feature in features]
    assert done["shards"] == len(files) > 1
    assert [feature["image/class/label"].int64_list.value[0] for feature in features] == LABELS
    assert {raw[:2] for raw in encoded} == {b"\xff\xd8"}
    assert encoded[5] == (images / "dog/PLAIN.JPG").read_bytes()
    assert done["sizes"][-1][-1] == sum(file.stat().st_size for file in files)
    assert_colours(scored(Data.from_pack(target, size=(4, 6)))["image"], (4, 6, 3))


def test_images_shrink_and_may_go_without_labels(images, target):
    pack(images, target, Settings(short_side=6, lossless=["*.png"], labels=False))
    found = scored(Data.from_pack(target))
    assert_colours(found.pop("image"), (6, 8, 3))
    assert not found


def test_several_numbers_for_each_image_come_back(images, target):
    (images / "boxes.txt").write_text("dog/PLAIN.JPG 1 2.5 3\ndog/clear.png 4 5 6\n")
    pack(images / "boxes.txt", target, Settings())
    for data in (Data.from_pack(target), Data.from_images(images / "boxes.txt")):
        assert scored(data)["label"].tolist() == [[1, 2.5, 3], [4, 5, 6]]


def test_steps_are_stacked_in_numeric_order_with_images_encoded(recordings, target):
    done = pack(recordings, target, Settings(bgr=["cam*"], lossless=["video"]))
    first, second = one_by_one(Data.from_pack(target))
    assert first["timestamp"].tolist() == [1.5e9 + n / 10 for n in range(12)]
    assert first["depth"][:, 0, 0].tolist() == list(range(1000, 1012))
    colours = [tf.io.decode_jpeg(raw)[8, 8] for raw in first["camera"]]
    np.testing.assert_allclose(colours, [(255, 0, 20 * n) for n in range(12)], atol=4)
    with h5py.File(recordings / "b.hdf5") as file:
        np.testing.assert_equal(tf.io.decode_png(second["video"][1]).numpy(), file["video"][1])
    assert (second["object_name"], second["is_gripping"], len(second["camera"])) == (b"b", False, 3)
    assert done["sizes"][0][:3] == ("camera", "JPEG", 15 * 16 * 20 * 3)
    assert scored(Data.from_pack(target, ["is_gripping"]))["is_gripping"].tolist() == [True, False]


@pytest.mark.parametrize(
    ("lost", "message"),
    [("step_1/depth", r"b\.hdf5: step_1 has no depth"), ("video", r"b\.hdf5: it lacks video")],
)
def test_a_recording_unlike_the_others_is_named(recordings, target, lost, message):
    with h5py.File(recordings / "b.hdf5", "a") as file:
        del file[lost]
    with pytest.raises(UsageError, match=message):
        pack(recordings, target, Settings())


def test_mistakes_are_refused(images, recordings, target):
    with pytest.raises(UsageError, match="--bgr 'kinect' matches no images"):
        pack(recordings, target, Settings(bgr=["kinect"]))
    with pytest.raises(UsageError, match=r"there is no .*pack\.json"):
        Data.from_pack(target)
    (recordings / "preview.png").touch()
    with pytest.raises(UsageError, match=r"both images \(preview\.png\) and recordings"):
        pack(recordings, target, Settings())
    pack(recordings / "**/*.hdf5", target, Settings())
    with pytest.raises(UsageError, match="no field called dept; did you mean depth"):
        Data.from_pack(target, ["dept"])
    os.truncate(target / "shard-00000.tfrecord", 0)
    with pytest.raises(UsageError, match="has 0 records, but 2 were packed"):
        Data.from_pack(target)
    (images / "dog/cut.jpg").write_bytes((images / "dog/PLAIN.JPG").read_bytes()[:-20])
    with pytest.raises(UsageError, match=r"dog/cut\.jpg"):
        pack(images, target, Settings())
