import math

import keras
import numpy as np
import pytest

from ringleader.trainer.tasks.classify import Classify
from tests.fixtures.feeding import scored
from tests.rigs.image_sets import class_folders
from tests.rigs.product import assert_close, ringleader
from tests.rigs.series import Series

CLASSES = {"n01440764": 0, "n01443537": 2, "n01484850": 3}
HEAD = {"dataset": "images", "backbone": "MobileNet", "size": 32, "augment": False, "dropout": 0}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ImageNet")
    class_folders(folder / "train", CLASSES, each=20)
    class_folders(folder / "val", CLASSES, each=3, first=20)
    return folder


@pytest.fixture(scope="module")
def weights(data):
    """Random filters, with batch norm that has seen these images, give features worth a head."""
    keras.utils.set_random_seed(0)
    images = scored(Classify(Classify.Params(**HEAD), {"data": data}).data("train"))["image"]
    model = keras.applications.MobileNet((32, 32, 3), include_top=False, weights=None)
    for layer in model.layers:
        layer.momentum = 0.0
    model(images / 127.5 - 1, training=True)
    model.save_weights(data / "mobilenet.weights.h5")
    return data / "mobilenet.weights.h5"


@pytest.fixture(scope="module")
def runs(tmp_path_factory, data, weights):
    folder = tmp_path_factory.mktemp("classify")
    series = Series(folder, ranks=2)
    for name, cached, steps in (("plain", False, 30), ("cached", True, 10), ("cached", True, 30)):
        series.add(
            name,
            "classify",
            env={"XDG_CACHE_HOME": str(folder / "cache")},
            params=HEAD | {"pretrained": True, "frozen": True, "cache_features": cached},
            paths={"data": str(data), "weights": str(weights)},
            train={"batch_size": 12, "length": steps, "optimizer": {"name": "sgd", "lr": 0.01}},
            validate={"every": 30},
        )
    series.add(
        "resnet",
        "classify",
        extends="resnet50-imagenet",
        params={"size": 64},
        paths={"data": str(data)},
        train={"batch_size": 8, "max_micro_batch": 2, "length": 3, "precision": "float32"},
        log={"every": 1},
    )
    return series.run()


def test_cached_features_train_the_head_that_the_images_would(runs):
    cached, plain = runs["cached"], runs["plain"]
    assert_close(cached.tensors(), plain.tensors(), tolerance=1e-4)
    early, late = cached.rows("train")
    assert late["loss"] < early["loss"]  # so the two heads agree on more than where they began
    chunks = list(cached.path.parent.glob("cache/ringleader/data/precomputed/*/*"))
    assert len(chunks) == 4 + 1  # of 60 and 9 images, shared by the ranks and the attempts


def test_a_head_on_cached_features_exports_as_a_model_of_images(runs, data, tmp_path):
    out = tmp_path / "model.keras"
    ringleader("export", runs["cached"], "--format", "keras", "--out", out).expect(0)
    batch = scored(Classify(Classify.Params(**HEAD), {"data": data}).data("validation"))
    logits = keras.saving.load_model(out)(batch["image"])
    loss = keras.losses.sparse_categorical_crossentropy(batch["label"], logits, from_logits=True)
    assert np.mean(loss) == pytest.approx(runs["cached"].rows("validation")[-1]["loss"], rel=1e-3)


def test_resnet_50_reads_imagenet_and_scales_its_rate(runs):
    run = runs["resnet"]
    rows, warmup = run.rows("train"), 5 * 60 / 8
    assert all(math.isfinite(row["loss"]) for row in rows)
    expected = [0.1 * 8 / 256 * step / warmup for step in (1, 2, 3)]
    assert [row["lr"] for row in rows] == pytest.approx(expected, rel=0.02)
    assert sum(tensor.size for tensor in run.tensors().values()) == 25_636_712  # Keras's count
    assert "top_5_accuracy" in run.rows("validation")[0]
