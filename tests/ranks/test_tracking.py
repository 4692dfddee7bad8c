"""Validation, retention, summaries, fine-tuning and what a resume accepts, on real ranks."""

import itertools
import json
import shutil

import numpy as np
import pytest
from PIL import Image

from tests.fixtures import problem
from tests.rigs import reference
from tests.rigs.product import FIXTURES, Run, assert_close, ringleader
from tests.rigs.saved_runs import served_run
from tests.rigs.series import Series
from tests.rigs.served import forward, random_weights, write_split

NO_SCORING = {"validation": 0, "test": 0}
PICTURED = [0, 20, 27, 48, 56, 64, 84, 92]  # one from each eighth of 101


def short(length, **more):
    return {"batch_size": 16, "length": length, **more}


def fine_tuning(folder, length):
    return {
        "task": "serving.py:Served",
        "paths": dict.fromkeys(("train", "data"), str(folder / "data")),
        "init_from": {"path": "$SOURCE", "checkpoint": 15, "freeze": ["hidden", "norm"]},
        "train": {"batch_size": 8, "length": length, "moving_average": 0.5},
    }


@pytest.fixture(scope="module")
def three(tmp_path_factory):
    series = Series(tmp_path_factory.mktemp("tracking"), 3)
    series.add(
        "splits",
        "tracking.py:Classifier",
        train=short(12),
        validate={"every": 6, "splits": ["validation", "other", "train"], "examples": 50},
        test={"every": 4, "splits": ["test", "hard"]},
    )
    everything = {"every": 1, "histograms": 3, "pictures": 4, "profile": {"after": 2, "steps": 2}}
    series.add("loud", "tracking.py:Pictured", train=short(8), log=everything, params={"test": 0})
    series.add("quiet", "tasks.py:Noisy", train=short(8), params=NO_SCORING)
    for length in (3, 8):
        series.add("broken", "tasks.py:Noisy", train=short(length), params=NO_SCORING)
    series.add("moved", train=short(11, optimizer={"lr": 0.01}), params=NO_SCORING)

    source = served_run(series.folder)
    write_split(series.folder / "data", "train", 40)
    write_split(series.folder / "data", "validation", 11)
    series.add("tuned", env={"SOURCE": str(source.path)}, **fine_tuning(series.folder, 2))
    runs = series.run()
    shutil.rmtree(source.path)
    return runs


def test_a_resume_on_three_ranks_changes_no_bit(three):
    broken, unbroken = three["broken"], three["quiet"]
    assert [attempt["first_step"] for attempt in broken.record()["attempts"]] == [0, 3]
    assert_close(broken.tensors(""), unbroken.tensors(""), tolerance=0)


def spoil(path, how):
    data = bytearray(path.read_bytes())
    if how == "cut":
        del data[len(data) // 2 :]
    else:
        data[-1] ^= 1
    path.write_bytes(data)


@pytest.fixture(scope="module")
def one(three, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tracking")
    series = Series(folder, 1)
    series.add("alone", train=short(60, optimizer={"lr": 0.01}), validate={"every": 25})
    for name in ("moved", "tuned"):
        shutil.copytree(three[name], folder / name)
    series.add("tuned", **fine_tuning(three["tuned"].path.parent, 4))
    series.add("moved", train=short(30, optimizer={"lr": 0.01}), params=NO_SCORING)

    scripted = {
        "task": "tracking.py:Scripted",
        "validate": {"every": 1, "metric": "score", "mode": "max", "patience": 5},
        "checkpoint": {"every": 1, "keep_last": 2, "keep_best": 2, "keep_every": 5},
        "test": {"weights": "best"},
    }
    for length in (3, 7, 12):
        series.add("scripted", train=short(length), **scripted)

    changing = {"task": "tracking.py:Changing", "params": {"validation": 0, "test": 40}}
    series.add("test again", train=short(4), env={"STOP_AT": "4 scoring"}, **changing)
    series.add("test again", train=short(4), **changing)
    series.add("two steps", train=short(20), env={"STOP_AT": "5 training"}, **changing)
    for name, env in (("count", {"COUNT": "104"}), ("width", {"WIDTH": "33"})):
        series.add(name, train=short(1), **changing)
        series.add(name, train=short(2), env=env, **changing)
    series.add("timed", train=short("1 s"), log={"every": "0.0001 epochs"}, params=NO_SCORING)
    cap = {"max_total_time": "1 s"}
    series.add("capped", train=short(1000), resources=cap, params=NO_SCORING)

    for name in ("Averaged", "Forgetful", "Kinked", "Mistaken"):
        series.add(name, f"tracking.py:{name}", train=short(6), params=NO_SCORING)
    series.add("no data", train=short(2), params={"train": 0})
    series.add("metric", train=short(2), validate={"metric": "mea"})
    series.add("optimizer", train=short(2, optimizer={"name": "sgd", "momentun": 0.9}))

    for name in ("released", "damaged"):
        shutil.copytree(FIXTURES / "format-1", folder / name)
    spoil(Run(folder / "damaged").checkpoints()[-1] / "state.safetensors", "flip")
    spoil(Run(folder / "damaged").checkpoints()[-2] / "state.safetensors", "cut")
    for name in ("released", "damaged"):
        released = {"train": short(30, optimizer={"lr": 0.01}), "log": {"every": 4}}
        series.add(name, validate={"every": 4}, **released)
    return series.run()


def test_named_splits_are_scored_on_their_first_examples(three):
    run, weights = three["splits"], three["splits"].tensors()
    for table, split, count, first in (
        ("validation", "validation", 101, 50),
        ("other", "other", 7, None),
        ("train-scores", "train", 103, 50),
        ("test", "test", 23, None),
        ("hard", "hard", 5, None),
    ):
        expected, row = reference.score_smooth(weights, split, count, first), run.rows(table)[-1]
        assert {name: row[name] for name in expected} == pytest.approx(expected, abs=1e-5), table
    assert [row["step"] for row in run.rows("other")] == [6, 12]
    assert [row["step"] for row in run.rows("hard")] == [4, 8, 12]


def test_whole_set_metrics_are_exact_across_ranks(three):
    data = problem.examples("test", 23)
    guess = (reference.errors(three["splits"].tensors(), data) + data["y"]).numpy()
    truth, rounded = data["y"] > 0, np.round(guess * 4)
    pairs = [
        np.sign(p - n) / 2 + 0.5 for p, n in itertools.product(rounded[truth], rounded[~truth])
    ]
    hits = np.sum(truth & (guess > 0))
    precision, recall = hits / np.sum(guess > 0), hits / np.sum(truth)
    row = three["splits"].rows("test")[-1]
    assert row["auc"] == pytest.approx(np.mean(pairs))
    assert (row["sign_precision"], row["sign_recall"]) == pytest.approx((precision, recall))
    assert row["sign_f"] == pytest.approx(2 / (1 / precision + 1 / recall))


def test_logging_does_not_change_the_result(three):
    assert three["loud"].manifest()["weights_sha256"] == three["quiet"].manifest()["weights_sha256"]


def test_tensorboard_has_histograms_pictures_texts_and_the_graph(three):
    run, events = three["loud"], three["loud"].events("train")
    for tag in ("weights/model/dense/kernel", "gradients/model/dense/kernel"):
        assert [(e.step, e.histogram_value.num) for e in events.Histograms(tag)] == [
            (3, 256),
            (6, 256),
        ]
    inputs = problem.examples("validation", 101)["x"][PICTURED]
    assert events.Histograms("inputs")[0].histogram_value.sum == pytest.approx(
        inputs.sum(), abs=1e-4
    )
    assert [event.step for event in events.Images("ids")] == [4, 8]
    assert b"batch_size: 16" in events.Tensors("config")[0].tensor_proto.string_val[0]
    assert any("Horovod" in node.op for node in events.Graph().node)
    assert len(events.Scalars("examples_per_second")) == 7
    summary = (run.path / "model.txt").read_text().splitlines()
    assert summary[-2].split() == ["trainable", str(8 * 32 + 32 + 2 * 32 + 33)]


def test_pictures_show_the_same_examples_as_a_png_grid(three):
    for step in (4, 8):
        sheet = np.array(
            Image.open(three["loud"].path / "pictures" / f"step-{step:09}" / "ids.png")
        )
        centres = sheet[50::102, 60::122, 0].reshape(-1)
        np.testing.assert_allclose(centres, np.array(PICTURED) * 2.55, atol=1)


def test_the_profile_window_gives_a_trace_and_a_timeline(three):
    profile = three["loud"].path / "tensorboard" / "profile"
    assert next(profile.rglob("*.xplane.pb")).stat().st_size > 1000
    (timeline,) = profile.glob("horovod-timeline-*.json")
    assert sum(event.get("name") == "MPI_ALLREDUCE" for event in json.loads(timeline.read_text()))


def test_one_rank_trains_and_scores_as_a_plain_process_does(one):
    expected = reference.train_smooth(60, 16, 0.01)[0]
    assert_close(one["alone"].tensors(), expected)
    for split, count in (("validation", 101), ("test", 2)):
        wanted, row = reference.score_smooth(expected, split, count), one["alone"].rows(split)[-1]
        assert {name: row[name] for name in wanted} == pytest.approx(wanted, abs=1e-5)


def test_a_fine_tune_loads_its_source_and_is_scored_at_once(three):
    assert "loaded: model/* (8 tensors, 85 values)" in three["tuned"].said
    data, at_once = problem.examples("validation", 11), three["tuned"].rows("validation")[0]
    loss = np.mean((forward(random_weights(10), data["x"]) - data["y"]) ** 2)
    assert (at_once["step"], at_once["loss"]) == (0, pytest.approx(loss, rel=1e-5))


def test_a_fine_tune_keeps_what_is_frozen_and_outlives_its_source(one):
    run, weights = one["tuned"], random_weights(10)
    assert "loaded:" not in run.said and run.steps()[-1] == 4
    assert [row["step"] for row in run.rows("validation")].count(0) == 1
    for key, value in run.tensors().items():
        began = weights.get(key.replace("model", "average", 1), weights[key])
        assert np.array_equal(value, began) == ("/out/" not in key), key


def test_a_run_resumes_on_another_rank_count_with_the_same_examples(one):
    assert [attempt["world_size"] for attempt in one["moved"].record()["attempts"]] == [3, 1]
    assert_close(one["moved"].tensors(), reference.train_smooth(30, 16, 0.01)[0])


def test_patience_and_retention_hold_through_restarts(one):
    run = one["scripted"]
    # The best are 7 and 6 at steps 4 and 6; step 3 is NaN; step 9 is the fifth without a new best.
    assert run.steps() == [4, 5, 6, 8, 9]
    assert len(list((run.path / "checkpoints").iterdir())) == 5
    status = run.status()
    assert (status["state"], status["step"], status["attempts"]) == ("finished", 9, 3)
    assert "early stopping" in status["stop_reason"]
    assert (status["best"]["step"], status["best"]["value"]) == (4, 7)
    assert run.rows("train")[-1]["step"] == 9


def test_the_final_test_can_use_the_best_weights(one):
    row = one["scripted"].rows("test")[-1]
    expected = reference.score_smooth(one["scripted"].tensors(index=0), "test", 2)
    assert (row["weights_step"], row["mae"]) == (4, pytest.approx(expected["mae"], abs=1e-5))


def test_an_interrupted_final_test_is_done_again(one):
    run = one["test again"]
    assert [attempt["exit"] for attempt in run.record()["attempts"]] == [75, 0]
    assert [(row["step"], row["mean_id"]) for row in run.rows("test")] == [(4, 19.5)]


def test_a_stop_takes_two_more_steps(one):
    assert one["two steps"].steps() == [8]  # the signal came during the sixth


def test_lengths_may_be_timed_and_an_interval_below_a_step_means_every_step(one):
    rows = one["timed"].rows("train")
    assert [row["step"] for row in rows] == list(range(1, one["timed"].steps()[-1] + 1))
    assert rows[-3]["elapsed"] < 1.001 and rows[-1]["elapsed"] >= 1


def test_max_total_time_stops_the_run(one):
    status = one["capped"].status()
    assert (status["state"], status["step"]) == ("stopped", 3)
    assert "max_total_time" in status["stop_reason"]


@pytest.mark.parametrize(
    ("name", "kind", "words"),
    [
        ("count", "config", "train: was 103, now 104"),
        ("width", "config", "model/model/dense/kernel: was [8, 32], now [8, 33]"),
        ("Averaged", "config", "loss must have one value for each example"),
        ("Forgetful", "config", "must keep its models as attributes"),
        ("no data", "config", "there is no train data"),
        ("metric", "config", "validate.metric: no such metric; did you mean mae?"),
        ("optimizer", "config", "did you mean momentum?"),
        ("Mistaken", "error", "KeyError: 'label'"),
        ("Kinked", "non_finite", "a gradient is not finite"),
    ],
)
def test_mistakes_are_named(one, name, kind, words):
    assert one[name].failure["kind"] == kind
    assert words in one[name].failure["cause"]
    assert one[name].steps() == {"count": [1], "width": [1], "Kinked": [3]}.get(name, [])


def test_a_format_1_run_folder_opens_and_resumes(one):
    status = Run(FIXTURES / "format-1").status()
    assert (status["state"], status["step"], status["world_size"]) == ("finished", 12, 2)
    expected = reference.train_smooth(30, 16, 0.01)[0]
    assert one["released"].record()["attempts"][-1]["first_step"] == 12
    assert_close(one["released"].tensors(), expected)
    assert [row["step"] for row in one["released"].rows("validation")] == [*range(4, 30, 4), 30]


def test_damaged_checkpoints_are_reported_set_aside_and_passed_over(one):
    run = one["damaged"]
    assert run.said.count("does not match its checksum") == 2
    assert run.record()["attempts"][-1]["first_step"] == 4
    kept = sorted(path.name for path in run.path.glob("set-aside/*/step-*"))
    assert kept == ["step-000000008", "step-000000012"]
    assert_close(run.tensors(), one["released"].tensors())
    steps = [event.step for event in run.events("validation").Scalars("loss")]
    assert steps == [*range(4, 30, 4), 30]


def test_resume_from_goes_back_and_sets_later_work_aside(one, tmp_path):
    run = Run(shutil.copytree(one["released"], tmp_path / "run"))
    first, *later = run.steps()
    result = ringleader("resume", run, "--from", first, f"train.length={first + 1}", "-n", 1)
    assert f"resuming from step {first}" in result.expect(0).stdout
    assert run.steps()[-1] == run.rows("train")[-1]["step"] == first + 1
    assert len(list(run.path.glob("set-aside/*/step-*"))) == len(later)
    assert "\n30," in next(run.path.glob("set-aside/*/metrics/train.csv")).read_text()
