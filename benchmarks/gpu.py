"""ResNet-50 in bfloat16 on one GPU, beside Keras's fit and a bare XLA step, and from JPEGs."""

import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from benchmarks.comparison import alternate, medians, verdict
from benchmarks.jpeg_files import write_jpegs
from benchmarks.launching import output, ringleader, settings
from ringleader.launcher.gpus import count_gpus

STEPS, BATCH = 200, 256


def main(rounds: int) -> None:
    if not count_gpus():
        print("ResNet-50: not measured (it needs a GPU)")
        return
    print(f"ResNet-50, bfloat16, {STEPS} steps of {BATCH} images, {rounds} rounds")
    arguments = [*settings("ResNet50", STEPS), f"train.batch_size={BATCH}", "-n1"]
    contenders = {
        "Ringleader, input from the host": partial(
            ringleader, [*arguments, "train.precision=mixed_bfloat16"], {}
        ),
        "Keras fit with XLA, the same input": partial(_peer, "fit"),
        "a bare XLA step, batch on the GPU": partial(_peer, "bare"),
    }
    own, fit, bare = medians(alternate(contenders, rounds), "images/s")
    verdict(own / fit, "Keras's", 1.5)
    verdict(own / bare, "the bare step's", 0.97)
    from_jpegs(rounds, STEPS, BATCH, "train.precision=mixed_bfloat16")


def from_jpegs(rounds: int, steps: int, batch: int, *more: str) -> None:
    """It runs on a CPU too, where `more` should shrink `params.size`."""
    print(f"ResNet-50 from JPEGs of 500x375 on disk, {steps} steps of {batch} images")
    with tempfile.TemporaryDirectory(dir=".", prefix=".bench-") as folder:
        write_jpegs(Path(folder), 8 * batch)
        files = [*settings("ResNet50", steps), "task=classify", f"paths.train={folder}"]
        files += ["params={dataset: images, backbone: ResNet50, classes: 1000}"]
        files += [f"train.batch_size={batch}", *more, "-n1"]
        in_memory = f"task={Path(__file__).with_name('jpeg_nets.py')}:FromMemory"
        contenders = {
            "from arrays in memory": partial(ringleader, [*files, in_memory], {}),
            "from JPEGs": partial(ringleader, files, {}),
            "from JPEGs, antialias=false": partial(
                ringleader, [*files, "params.antialias=false"], {}
            ),
        }
        arrays, *jpegs = medians(alternate(contenders, rounds), "images/s")
    for speed, how in zip(jpegs, ("by default", "with antialias=false"), strict=True):
        verdict(speed / arrays, f"the speed from memory, {how}", 0.9)


def _peer(kind: str) -> float:
    command = [sys.executable, "-m", "benchmarks.gpu", kind, str(STEPS), str(BATCH)]
    return float(output(command, {}).split()[-1])


def _be_peer(kind: str, steps: int, size: int) -> None:
    import keras
    import tensorflow as tf

    from benchmarks.nets import ResNet50

    keras.mixed_precision.set_global_policy("mixed_bfloat16")
    task, optimizer = ResNet50(), keras.optimizers.Adam(1e-3)
    task.build()
    model, arrays = task.model, task.arrays()

    @tf.function(jit_compile=True)
    def step(batch: dict[str, tf.Tensor]) -> None:
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(task.loss(batch, True).loss)
        optimizer.apply(tape.gradient(loss, model.trainable_variables), model.trainable_variables)

    batch = {name: tf.identity(array[:size]) for name, array in arrays.items()}
    with tf.device("CPU:0"):
        dataset = tf.data.Dataset.from_tensor_slices((arrays["image"], arrays["label"]))
    dataset = dataset.repeat().batch(size, drop_remainder=True).prefetch(2)
    model.compile(optimizer, keras.losses.SparseCategoricalCrossentropy(True), jit_compile=True)
    for count in (2, steps):  # the first pass compiles
        began = time.monotonic()
        if kind == "fit":
            model.fit(dataset, steps_per_epoch=count, verbose=0)
        for _ in range(count * (kind == "bare")):
            step(batch)
        tf.test.experimental.sync_devices()
    print(steps * size / (time.monotonic() - began))


if __name__ == "__main__":
    _be_peer(sys.argv[1], *map(int, sys.argv[2:]))
