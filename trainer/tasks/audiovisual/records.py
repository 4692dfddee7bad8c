"""The published TFRecords: frames stacked into one or two tall JPEGs, and raw stereo sound."""

from functools import partial
from pathlib import Path
from typing import Any

import tensorflow as tf

from ringleader.trainer import Data, UsageError
from ringleader.trainer.tasks.audiovisual.clips import ClipParams, Clips, checked, draw

_FEATURES = {
    **dict.fromkeys(("im", "im_0", "im_1", "sound"), tf.io.FixedLenFeature([], tf.string, "")),
    **dict.fromkeys(("label", "num_frames"), tf.io.FixedLenFeature([], tf.int64, -1)),
}
_SAMPLE_BYTES = 4  # two channels of int16


class RecordedClips(Clips):
    def __init__(self, params: ClipParams, needed: int, folder: Path) -> None:
        super().__init__(params, needed)
        self._folder = folder

    def data(self, split: str) -> Data | None:
        for files in (self._folder / f"{split}.txt", self._folder / split):
            if files.exists():
                return Data.from_tfrecords(files, _FEATURES).map(self._measured)
        if split == "train":
            raise UsageError(
                f"paths.data: {self._folder} needs a folder train of TFRecord files, or a "
                "train.txt that lists them"
            )
        return None

    def video(self, clip: Any, first: tf.Tensor, seed: tf.Tensor | None) -> tf.Tensor:
        frames, size, side = self.params.frames, self.params.size, clip["side"]
        crop = side * 7 // 8  # 224 of 256
        top = left = (side - crop) // 2
        if seed is not None:
            place, coin = tf.unstack(tf.random.split(seed))
            top, left = tf.unstack(draw([2], place, side - crop))

        def decode(jpeg: tf.Tensor, begin: tf.Tensor, end: tf.Tensor) -> tf.Tensor:
            window = [begin * side, left, (end - begin) * side, crop]
            column = tf.io.decode_and_crop_jpeg(jpeg, window, channels=3)
            return tf.reshape(column, [-1, side, crop, 3])[:, top : top + crop]

        def part(number: int) -> tf.Tensor:
            span = tf.stack([first, first + frames]) - number * clip["counts"][0]
            begin, end = tf.unstack(tf.clip_by_value(span, 0, clip["counts"][number]))
            some = partial(decode, clip["jpegs"][number], begin, end)
            return tf.cond(begin < end, some, lambda: tf.zeros([0, crop, crop, 3], tf.uint8))

        def resized() -> tf.Tensor:
            smaller = tf.image.resize(cropped, (size, size), antialias=True)
            return tf.saturate_cast(tf.round(smaller), tf.uint8)

        cropped = tf.concat([part(0), part(1)], axis=0)
        video = tf.cond(tf.equal(crop, size), lambda: cropped, resized)
        video = tf.ensure_shape(video, (frames, size, size, 3))
        if seed is None:
            return video
        return tf.cond(draw([], coin, 1) > 0, lambda: tf.reverse(video, [2]), lambda: video)

    def sound(self, clip: Any, first: tf.Tensor) -> tf.Tensor:
        samples = self.params.samples
        raw = tf.strings.substr(
            clip["sound"], self.first_sample(first) * _SAMPLE_BYTES, samples * _SAMPLE_BYTES
        )
        pairs = tf.reshape(tf.io.decode_raw(raw, tf.int16), (samples, 2))
        return tf.cast(pairs, tf.float32) / 32767

    def _measured(self, record: Any, _: tf.Tensor) -> dict[str, Any]:
        single = tf.not_equal(record["im"], "")
        jpegs = tf.where(single, record["im"], record["im_0"]), tf.where(single, "", record["im_1"])
        head = checked(jpegs[0], tf.io.is_jpeg(jpegs[0]), "the clip has no JPEG as im or im_0")
        height, side, _ = tf.unstack(tf.io.extract_jpeg_shape(head))
        rest = tf.cond(
            tf.equal(jpegs[1], ""), lambda: 0, lambda: tf.io.extract_jpeg_shape(jpegs[1])[0]
        )
        heights = tf.stack([height, rest])
        counts = checked(
            heights // side,
            tf.reduce_all(tf.equal(heights % side, 0)),
            "the JPEGs must be columns of square frames, but are {} wide and {} high",
            side,
            heights,
        )
        samples = tf.strings.length(record["sound"]) // _SAMPLE_BYTES
        heard = tf.cast(tf.cast(samples + 1, tf.float64) / self.params.samples_per_frame, tf.int32)
        # The most frames whose samples, rounded down as a window's are, are all there.
        heard -= tf.cast(self.first_sample(heard) > samples, tf.int32)
        seen = tf.reduce_sum(counts)
        length = checked(
            tf.minimum(seen, heard),
            tf.minimum(seen, heard) >= self.needed,
            f"the params need clips of {self.needed} frames, but this one has {{}} frames and "
            "sound for {}; lower params.frames, or check params.fps and params.sample_rate",
            seen,
            heard,
        )
        # Frames beyond num_frames are padding, and are used only to fill a window.
        real = tf.cast(record["num_frames"], tf.int32)
        length = tf.where(real < 0, length, tf.clip_by_value(real, self.needed, length))
        fields = {name: record[name] for name in ("sound", "label")}
        return fields | {"jpegs": jpegs, "counts": counts, "side": side, "length": length}
