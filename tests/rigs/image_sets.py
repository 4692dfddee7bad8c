"""Small data sets in the layouts of real ones, cut from the sample photographs."""

import io

import numpy as np
from PIL import Image

from ringleader.trainer.tasks.photographs import photographs


def cutting(photograph, number, height=72, width=96):
    """A different place and size for each number."""
    rng = np.random.default_rng([photograph, number])
    image = photographs("train")[photograph]
    height, width = height + number % 3, width - number % 5
    top, left = rng.integers(image.shape[0] - height), rng.integers(image.shape[1] - width)
    return image[top : top + height, left : left + width]


def class_folders(folder, classes, each, first=0):
    """As ImageNet's train/. `classes` maps each name to the photograph that its images show."""
    for name, photograph in classes.items():
        (folder / name).mkdir(parents=True)
        for number in range(first, first + each):
            image = Image.fromarray(cutting(photograph, number))
            image.save(folder / name / f"{name}_{number}.JPEG", quality=95)
    return folder


def flat_folder(folder, count, name="ILSVRC2012_val_{:08}.JPEG"):
    folder.mkdir(parents=True)
    for number in range(count):
        Image.fromarray(cutting(1, 100 + number)).save(folder / name.format(number + 1))
    return folder


def image_shard(path, images):
    """As the published compressor's shards, with nothing but `image/encoded`."""
    import tensorflow as tf

    path.parent.mkdir(parents=True, exist_ok=True)
    with tf.io.TFRecordWriter(str(path)) as shard:
        for image in images:
            file, record = io.BytesIO(), tf.train.Example()
            Image.fromarray(image).save(file, "JPEG", quality=95)
            record.features.feature["image/encoded"].bytes_list.value.append(file.getvalue())
            shard.write(record.SerializeToString())
