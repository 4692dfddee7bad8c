import keras
import numpy as np
import pytest
import tensorflow as tf
from pydantic import ValidationError

from ringleader.configs.loader import load
from ringleader.trainer import UsageError
from ringleader.trainer.tasks.classify import Classify, middle, random_part
from tests.fixtures.feeding import scored
from tests.rigs.image_sets import class_folders, flat_folder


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


def test_crops_follow_the_imagenet_recipe():
    image = tf.broadcast_to(tf.range(320)[None, :, None], (256, 320, 3))
    assert middle(image)[0, :, 0].numpy().tolist() == list(range(48, 272))
    assert middle(image).shape == (224, 224, 3)
    parts = [random_part(image, tf.constant([seed, 0])).numpy() for seed in range(60)]
    areas = [part.size / (256 * 320 * 3) for part in parts]
    assert 0.08 <= min(areas) < 0.2 and max(areas) > 0.7
    assert all(0.74 < part.shape[0] / part.shape[1] < 1.35 for part in parts)
    assert 15 < sum(part[0, 0, 0] > part[0, -1, 0] for part in parts) < 45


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
