import tarfile

import keras
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image
from pydantic import ValidationError

from ringleader.configs.loader import load
from ringleader.trainer import Data, UsageError
from ringleader.trainer.data.packing.images import Settings
from ringleader.trainer.data.packing.shards import pack
from ringleader.trainer.data.sources.packed import ENCODED, LABEL
from ringleader.trainer.tasks.classify import Classify
from tests.fixtures.feeding import scored, trained_on
from tests.rigs.image_sets import class_folders, flat_folder

RGB = (None, None, 3)


def classifier(paths=None, **params):
    return Classify(Classify.Params(**{"dataset": "images", "size": 32} | params), paths)


@pytest.fixture
def folders(tmp_path):
    class_folders(tmp_path / "train", {"astronaut": 0, "coffee": 1, "tissue": 2}, each=3)
    class_folders(tmp_path / "val", {"tissue": 2}, each=2, first=3)
    flat_folder(tmp_path / "test", 1)
    return {"data": tmp_path}


def test_the_quickstart_keeps_its_model_and_its_splits():
    task = Classify(Classify.Params(**load("quickstart").config.params))
    task.build()
    assert task.model.count_params() == 160 + 4_640 + (7 * 7 * 32 + 1) * 128 + 1_290
    sizes = [len(task.data(split)) for split in ("train", "validation", "test")]
    assert sizes == [55_000, 5_000, 10_000]


def test_folders_name_the_classes_even_for_a_split_that_lacks_some(folders):
    task = classifier(folders)
    task.build()
    assert task.model.output_shape == (None, 3)
    examples = scored(task.data("validation"))
    assert examples["image"].shape == (2, 32, 32, 3)
    assert examples["label"].tolist() == [2, 2]
    unlabelled = scored(task.data("test"))
    assert task.predict(unlabelled)["probabilities"].shape == (1, 3)
    with pytest.raises(UsageError, match="have no labels"):
        task.loss(unlabelled, False)


def test_held_out_images_are_not_trained_on(folders):
    task = classifier(folders, held_out=4, augment=False)
    train, validation = (scored(task.data(split)) for split in ("train", "validation"))
    assert (len(train["label"]), len(validation["label"])) == (5, 4)
    assert len({image.tobytes() for image in (*train["image"], *validation["image"])}) == 9
    assert len(set(validation["label"])) > 1


def test_a_label_beyond_the_classes_names_its_file(folders):
    with pytest.raises(tf.errors.InvalidArgumentError, match="from 0 to 1") as caught:
        scored(classifier(folders, classes=2).data("validation"), each=1)
    assert "tissue_3.JPEG" in caught.value.__notes__[0]


def as_released(example, seed):
    """Decoded whole, cut, mirrored and scaled by tf.image, which a resumed run must repeat."""
    image, (where, which_way) = example["image"], tf.unstack(tf.random.split(seed))
    start, size, _ = tf.image.stateless_sample_distorted_bounding_box(
        tf.shape(image), tf.zeros([0, 0, 4]), where, 0, (3 / 4, 4 / 3), (0.08, 1), 100, True
    )
    part = tf.ensure_shape(tf.slice(image, start, size), (None, None, 3))
    side = tf.cast(
        tf.round(tf.cast(tf.reduce_min(tf.shape(image)[:2]), "float32") * 0.875), "int32"
    )
    parts = (
        tf.image.stateless_random_flip_left_right(part, which_way),
        tf.image.resize_with_crop_or_pad(image, side, side),
    )
    return tuple(tf.round(tf.image.resize(x, (32, 32), antialias=True)) for x in parts)


def shards(folder, kind):
    """Of the training folder, in its order."""
    files = sorted((folder / "train").glob("*/*"))
    (target := folder / kind).mkdir()
    if kind == "pack":
        pack(folder / "train", target, Settings())
    elif kind == "tar":
        with tarfile.open(target / "photos-train-000.tar", "w") as shard:
            for number, file in enumerate(files):
                (label := folder / "label").write_text(f"{number // 3}")
                shard.add(file, f"{number}.jpg")
                shard.add(label, f"{number}.cls")
    else:
        image, label = ("image", "label") if kind == "tfds" else (ENCODED, LABEL)
        with tf.io.TFRecordWriter(str(target / "photos-train.tfrecord-00000-of-00001")) as shard:
            for number, file in enumerate(files):
                values = {
                    image: {"bytes_list": {"value": [file.read_bytes()]}},
                    label: {"int64_list": {"value": [number // 3]}},
                }
                shard.write(tf.train.Example(features={"feature": values}).SerializeToString())
    return target


@pytest.mark.parametrize(
    ("kind", "maps"), [("folder", 0), ("pack", 1), ("tar", 0), ("records", 2), ("tfds", 2)]
)
def test_every_source_gives_the_released_pixels_and_seeds(folders, kind, maps):
    """`maps` came before the task's own in the release, and so decide its seeds."""
    root = folders["data"]
    files = sorted((root / "train").glob("*/*"))
    reference = Data.from_index(9, lambda n, _: np.asarray(Image.open(files[n])), varying=True)
    for _ in range(maps):
        reference = reference.map(lambda image, _: image)
    reference = reference.map(lambda x, seed: as_released({"image": tf.ensure_shape(x, RGB)}, seed))
    crops, middles = trained_on(reference, 2, 9)
    source = root / "train" if kind == "folder" else shards(root, kind)
    paths = {"data" if kind in ("tar", "tfds") else "train": source}
    found = trained_on(classifier(paths, classes=3).data("train"), 2, 9)
    np.testing.assert_array_equal(found["image"], crops)
    labels = trained_on(Data.from_arrays(np.arange(9) // 3), 2, 9)
    np.testing.assert_array_equal(found["label"], labels)
    if kind == "folder":
        plain = trained_on(classifier(paths, augment=False).data("train"), 2, 9)
        np.testing.assert_array_equal(plain["image"], middles)


def test_a_pack_that_lacks_some_classes_takes_the_training_numbers(folders, tmp_path):
    (tmp_path / "packed").mkdir()
    pack(tmp_path / "val", tmp_path / "packed", Settings())
    task = classifier(folders | {"validation": tmp_path / "packed"})
    assert scored(task.data("validation"))["label"].tolist() == [2, 2]


def test_white_keeps_twelve_bits_apart(tmp_path):
    values = np.arange(300, 556, dtype=np.uint16).reshape(16, 16)
    Image.fromarray(np.pad(values, 1)).save(tmp_path / "cell.tif")  # its middle is scored
    task = classifier({"test": tmp_path}, size=16, white=4095)
    np.testing.assert_allclose(
        scored(task.data("test"))["image"][0, ..., 0], values / 4095 * 255, 1e-6
    )


@pytest.mark.parametrize(
    ("label", "error", "message"),
    [("1 0", UsageError, "one class for each image"), ("0.7", tf.errors.OpError, "whole numbers")],
)
def test_a_label_that_is_no_class_is_refused(folders, tmp_path, label, error, message):
    (tmp_path / "train.txt").write_text(f"train/coffee/coffee_0.JPEG {label}")
    with pytest.raises(error, match=message):
        scored(classifier(folders, classes=3).data("train"))


def test_a_backbone_gets_its_own_scaling_and_the_weights_in_a_file(tmp_path):
    shape, file = (32, 32, 3), tmp_path / "mobilenet.weights.h5"
    plain = keras.applications.MobileNet(shape, include_top=False, weights=None, pooling="avg")
    for layer in plain.layers:  # or a random network's output would be all but zero
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.moving_variance.assign(np.full(layer.moving_variance.shape, 0.07))
    plain.save_weights(file)
    task = classifier(
        {"weights": file}, backbone="mobilenet", classes=3, pretrained=True, frozen=True
    )
    task.build()
    pixels = np.random.default_rng(0).uniform(0, 255, (2, *shape)).astype(np.float32)
    expected = plain(pixels / 127.5 - 1).numpy()
    assert not np.allclose(*expected, rtol=1e-3, atol=0)
    found = task.backbone(pixels, training=True)  # frozen batch norm keeps to its statistics
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-4 * expected.max())
    assert [tuple(w.shape) for w in task.model.trainable_weights] == [(1024, 3), (3,)]


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"backbone": "resnet-50"}, "the nearest are ResNet50,"),
        ({"frozen": True}, "need a backbone"),
        ({"backbone": "ResNet50", "cache_features": True}, "needs frozen"),
    ],
)
def test_params_that_cannot_work_are_refused(params, message):
    with pytest.raises(ValidationError, match=message):
        classifier(**params)


def test_misplaced_images_get_a_hint(folders):
    with pytest.raises(UsageError, match=r"params\.dataset=images"):
        classifier(folders, dataset="fashion_mnist").data("train")
    with pytest.raises(UsageError, match=r"pass it as paths\.train"):
        classifier({"data": folders["data"] / "train"}).data("train")
