"""What the image tasks make of the labels in TFRecords."""

import pytest
import tensorflow as tf

from ringleader.trainer.tasks.image_splits import read_images
from tests.fixtures.feeding import scored


@pytest.mark.parametrize(
    ("kind", "stored", "expected"),
    [
        ("int64_list", [3], [3]),
        ("int64_list", [-1], []),
        ("int64_list", [1, 2], []),
        ("float_list", [0.5], []),
        ("bytes_list", [b"cat"], []),
    ],
)
def test_records_whose_label_is_no_class_can_still_be_predicted(tmp_path, kind, stored, expected):
    fields = {"image": {"bytes_list": {"value": [b"pixels"]}}, "label": {kind: {"value": stored}}}
    with tf.io.TFRecordWriter(str(tmp_path / "test.tfrecord")) as writer:
        writer.write(tf.train.Example(features={"feature": fields}).SerializeToString())
    found = scored(read_images(tmp_path))
    assert list(found["image"]) == [b"pixels"]
    assert list(found.get("label", [])) == expected
