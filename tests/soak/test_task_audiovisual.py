"""What the small audio-visual configs learn on two ranks, and a few steps of the full ones."""

import math

import numpy as np
import pytest

from ringleader.configs.loader import load
from tests.fixtures.clips import LONG, SHORT, clip, write_clips
from tests.rigs.product import Run, finish, start

STEM = "model/backbone/video/stem/kernel"


def train(folder, config, *overrides):
    run = Run(folder / config)
    process = start("run", config, *overrides, "-n", 2, "--run-dir", run)
    run.said = finish(process, timeout=1500).expect(0).output
    return run


@pytest.fixture(scope="module")
def alignment(tmp_path_factory):
    return train(tmp_path_factory.mktemp("small"), "audiovisual-small")


def assert_started_from(run, alignment):
    assert "loaded: backbone/* (" in run.said
    kernels = (each.tensors(STEM)[STEM].ravel() for each in (run, alignment))
    assert np.corrcoef(*kernels)[0, 1] > 0.5


def test_alignment_is_learned(alignment, record_property):
    record_property("test", alignment.rows("test")[-1])
    assert alignment.rows("test")[-1]["accuracy"] >= 0.9


def test_actions_are_learned_from_the_alignment_run(alignment, tmp_path, record_property):
    # With the same seed, a fresh stem would resemble the alignment run's too.
    run = train(tmp_path, "audiovisual-action-small", f"init_from={alignment}", "seed=1")
    record_property("test", run.rows("test")[-1])
    assert_started_from(run, alignment)
    assert run.rows("test")[-1]["accuracy"] >= 0.9


def test_separation_is_learned_from_the_alignment_run_with_a_discriminator(
    alignment, tmp_path, record_property
):
    run = train(tmp_path, "audiovisual-separation-small", f"init_from={alignment}")
    record_property("test", run.rows("test")[-1])
    assert "loaded: backbone/* (" in run.said
    assert run.rows("test")[-1]["sdr_gain"] >= 3
    rows = run.rows("train")
    # It ends near chance, 0.693, once the separator has learned to fool it.
    assert min(row["discrimination"] for row in rows) < 0.65
    assert rows[-1]["lr_separator"] == pytest.approx(3e-3 * 0.2)


def test_the_full_configs_follow_one_another_on_the_published_layout(tmp_path):
    rng = np.random.default_rng(0)

    def briefly(config, layout, *overrides):
        sounds = rng.normal(0, 3000, (2, layout["samples"], 2))
        records = [clip(**layout, sound=sound, label=n) for n, sound in enumerate(sounds)]
        for split in ("train", "validation"):
            data = write_clips(tmp_path / f"{config}-data", split, records)
        brief = ("train.batch_size=2", "train.length=2", "log.every=1", "validate.every=1000")
        run = train(tmp_path, config, f"paths.data={data}", *brief, *overrides)
        assert [math.isfinite(row["loss"]) for row in run.rows("train")] == [True] * 2
        assert math.isfinite(run.rows("validation")[-1][load(config).config.validation.metric])
        assert list(run.path.glob("pictures/*/*.png"))
        return run

    alignment = briefly("audiovisual", LONG, "seed=1")
    for config in ("audiovisual-action", "audiovisual-separation"):
        assert_started_from(briefly(config, SHORT, f"init_from={alignment}"), alignment)
