"""`classify` from JPEGs to 224x224 crops, beside the usual tf.data pipeline, on 1 and 2 cores.

Both train a model that costs next to nothing, on files that lie in the page cache.
"""

import os
import sys
import tempfile
from pathlib import Path

from benchmarks.jpeg_files import write_jpegs
from benchmarks.launching import LAUNCHER, output
from benchmarks.turns import Command, Run, race, step_counter

BATCH, FILES = 32, 2048
_PEER, _PLAIN, _DEFAULT = "tf.data", "antialias=false", "classify's defaults"


def main(rounds: int) -> None:
    with tempfile.TemporaryDirectory(dir=".", prefix=".bench-") as scratch:
        folder, pack = Path(scratch, "folder").absolute(), Path(scratch, "pack").absolute()
        size = write_jpegs(folder, FILES)
        output([*LAUNCHER, "pack", str(folder), str(pack), "--shard-mb", "32"])
        for source in (folder, pack):
            print(f"A {source.name} of {FILES:,} JPEGs of 500x375 and {size / 1000:.0f} kB, 1 rank")
            compare(source)


def compare(source: Path) -> None:
    task = f"task={Path(__file__).with_name('jpeg_nets.py')}:Glance"
    own = ["quickstart", task, "params.dataset=images", f"paths.train={source}", "-n1"]
    own += [f"train.batch_size={BATCH}", f"train.length={10**8}", "train.schedule.name=constant"]
    own += ["validate.every=null", "test.splits=[]"]
    commands: dict[str, Command] = {}
    for count in (1, 2):
        cores = sorted(os.sched_getaffinity(0))[:count]
        commands |= {
            f"{_PEER} {count}": Command(
                [sys.executable, "-m", __spec__.name, str(source)], cores=cores
            ),
            f"{_PLAIN} {count}": Run([*own, "params.antialias=false"], cores=cores),
            f"{_DEFAULT} {count}": Run(own, cores=cores),
        }
    rates = race(commands)
    for name in (_PEER, _PLAIN, _DEFAULT):
        line = f"  {name:<22}"
        for count in (1, 2):
            ratio, error = rates.ratio(f"{name} {count}", f"{_PEER} {count}")
            against = "" if name == _PEER else f"({ratio:.2f} ± {error:.2f})"
            line += f"{rates[f'{name} {count}'] * BATCH:>6,.0f} images/s {against:<13} on {count}; "
        gain, error = rates.ratio(f"{name} 2", f"{name} 1")
        print(f"{line}2 cores give {gain:.2f} ± {error:.2f} times 1", flush=True)
    print("  the targets are 1.0 times tf.data, and its gain from the second core", flush=True)


def _be_peer(source: Path) -> None:
    """As TensorFlow's own ImageNet input: the fast inverse DCT, no antialiasing, any order."""
    import keras
    import tensorflow as tf

    from benchmarks.jpeg_nets import Glance

    def cropped(encoded: tf.Tensor, label: tf.Tensor) -> dict[str, tf.Tensor]:
        start, size, _ = tf.image.sample_distorted_bounding_box(
            tf.io.extract_jpeg_shape(encoded),
            tf.zeros([0, 0, 4]),
            min_object_covered=0,
            aspect_ratio_range=(3 / 4, 4 / 3),
            area_range=(0.08, 1),
            use_image_if_no_bounding_boxes=True,
        )
        part = tf.io.decode_and_crop_jpeg(encoded, tf.concat([start[:2], size[:2]], 0), 3)
        image = tf.image.resize(tf.image.random_flip_left_right(part), (224, 224))
        return {"image": image, "label": label}

    def parsed(record: tf.Tensor) -> dict[str, tf.Tensor]:
        kinds = {"image/encoded": tf.string, "image/class/label": tf.int64}
        features = {name: tf.io.FixedLenFeature([], kind) for name, kind in kinds.items()}
        found = tf.io.parse_single_example(record, features)
        return cropped(*(found[name] for name in kinds))

    if shards := sorted(map(str, source.glob("*.tfrecord"))):
        records = tf.data.TFRecordDataset(shards).repeat().shuffle(1024)
        dataset = records.map(parsed, tf.data.AUTOTUNE, deterministic=False)
    else:
        files = sorted(source.glob("*/*.jpg"))
        listed = list(map(str, files)), [int(file.parent.name) for file in files]
        dataset = tf.data.Dataset.from_tensor_slices(listed).shuffle(len(files)).repeat()
        dataset = dataset.map(
            lambda name, label: cropped(tf.io.read_file(name), label),
            tf.data.AUTOTUNE,
            deterministic=False,
        )
    task, optimizer, count = Glance(), keras.optimizers.Adam(), step_counter()
    task.build()

    @tf.function
    def step(batch: dict[str, tf.Tensor]) -> None:
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(task.loss(batch, True).loss)
        weights = task.model.trainable_variables
        optimizer.apply(tape.gradient(loss, weights), weights)

    for batch in dataset.batch(BATCH, drop_remainder=True).prefetch(tf.data.AUTOTUNE):
        step(batch)
        count()


if __name__ == "__main__":
    _be_peer(Path(sys.argv[1]))
