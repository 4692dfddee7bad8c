"""The time to a target, on imagined trainings and machines with known constants."""

import json
import math

import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy import optimize, stats

from ringleader.cluster.run.folder import RunFolder
from ringleader.cluster.run.records import Manifest, RunRecord
from ringleader.cluster.run.resume_rules import what_continues
from ringleader.cluster.run.saved_config import write_config
from ringleader.cluster.run.scores import ScoreHistory
from ringleader.configs.errors import UsageError
from ringleader.configs.identity import run_hash
from ringleader.configs.loader import load
from ringleader.configs.schedules import LearningRate
from ringleader.configs.schema import Validate
from ringleader.launcher.commands.scale.output import publish
from ringleader.launcher.commands.scale.plan import Study
from ringleader.launcher.commands.scale.presentation import target as display
from ringleader.launcher.commands.scale.presentation import target_plot
from ringleader.launcher.commands.scale.presentation.findings import findings
from ringleader.launcher.commands.scale.results import results
from ringleader.launcher.commands.scale.sizes import Size
from ringleader.launcher.commands.scale.to_target import fit, running
from ringleader.launcher.commands.scale.to_target.design import Design
from ringleader.launcher.commands.scale.to_target.estimates import estimate
from ringleader.launcher.commands.scale.to_target.trainings import (
    Crossing,
    Reach,
    Trainings,
    crossing,
)
from ringleader.launcher.target import Target
from tests.rigs import studies
from tests.unit.launcher.test_scaling import measured, step

BATCHES, RANKS = (64, 256, 1024, 4096), (1, 2, 4, 8, 16, 32, 64)


def steps(batch):
    return 2000 * (1 + 512 / batch)


def outcomes(values):
    """A number is the steps of a seed that has reached the target."""
    return [
        (Crossing(x) if isinstance(x, Reach) else Crossing(Reach.REACHED, x, 50))._asdict()
        for x in values
    ]


def study_of(by_batch, repeats=(1.0,), projected=()):
    """As scaling.json would hold it, after a look at all that is made of it."""
    sizes = [Size([measured(n, 64 * n, slowness) for slowness in repeats]) for n in RANKS]
    runs = {batch: outcomes(values) for batch, values in by_batch.items()}
    part = {"metric": "top$1", "value": 0.9, "length": "9 epochs", "notes": []}
    part |= {"seeds": len(next(iter(runs.values())))} | estimate(runs, sizes, list(projected))
    points = [{"ranks": n, "repeats": len(repeats), "efficiency": 1} for n in RANKS]
    found = {"target": part, "device": "gpu", "points": points, "min_efficiency": 0.8}
    found = json.loads(json.dumps(found))
    figure = Figure(figsize=(4, 2), dpi=20)
    target_plot.draw(*figure.subplots(1, 2), found)
    assert all(len({len(row) for row in rows}) == 1 for rows in display.tables(found))
    return found["target"], " ".join(display.sentences(found))


def test_the_fit_is_that_of_least_squares_in_logarithms():
    sizes = np.array(BATCHES, float)
    logs = np.log(steps(sizes)) + np.random.default_rng(1).normal(0, 0.15, (5, 4))
    found = fit.fit(sizes, logs)
    for row, own in enumerate(logs):
        (fewest, critical), _ = optimize.curve_fit(
            lambda size, a, b: np.log(a * (1 + b / size)), sizes, own, (2000, 500)
        )
        assert math.exp(found.log_fewest_steps[row]) == pytest.approx(fewest, rel=0.01)
        assert math.exp(found.log_critical_batch[row]) == pytest.approx(critical, rel=0.01)


def test_times_costs_and_choices_follow_from_the_curve_and_the_step_times():
    far = {"ranks": 128, "batch_size": 8192, "examples_per_second": 8192 / 0.01}
    part, words = study_of({batch: [steps(batch)] * 2 for batch in BATCHES}, projected=[far])
    hours = {n: steps(64 * n) * step(n, 64 * n) / 3600 for n in RANKS}
    *points, last = part["points"]
    assert [x["hours"] for x in points] == pytest.approx(list(hours.values()), rel=0.005)
    assert points[3]["gpu_hours"] == pytest.approx(8 * hours[8], rel=0.005)
    assert part["fit"]["critical_batch_size"] == pytest.approx(512, rel=0.01)
    assert (part["quickest"], part["cheapest"]) == (min(hours, key=hours.get), 1)
    assert part["knee"] == min(hours, key=lambda n: n * hours[n] ** 2) == 8
    assert last["projected"] and last["extrapolated"] and last["hours"] < min(hours.values())
    assert "The critical batch size is about 51" in words


def test_intervals_are_students_for_the_seeds_and_for_the_repeats():
    factors = np.array([0.9, 1.0, 1.2])
    logs = np.log(factors)
    ends = np.exp(stats.t.interval(0.9, 2, 0, stats.sem(logs)))
    for seeds, repeats in ((factors, (1.0,)), (np.ones(3), factors)):
        part, _ = study_of({batch: list(steps(batch) * seeds) for batch in BATCHES}, repeats)
        point = part["points"][2]
        found = np.array([point["min_hours"], point["max_hours"]]) / point["hours"]
        assert found == pytest.approx(ends, rel=0.03)


def test_one_seed_gives_no_interval():
    part, words = study_of({batch: [steps(batch)] for batch in BATCHES}, (1.0, 1.1))
    assert {x["min_hours"] for x in part["points"]} == {None} and "uncertainty is unknown" in words


@pytest.mark.parametrize("state", [Reach.MISSED, Reach.DIVERGED])
def test_a_lucky_seed_at_a_batch_size_that_fails_neither_counts_nor_is_recommended(state):
    part, words = study_of({batch: [steps(batch)] * 2 for batch in BATCHES} | {4096: [10, state]})
    assert part["fit"]["critical_batch_size"] == pytest.approx(512, rel=0.01)
    assert [x["ranks"] for x in part["points"] if x["hours"] is None] == [32, 64]
    assert part["quickest"] == 16 and "At batch size 4,096" in words


def test_a_batch_size_left_out_shows_a_curve_that_turns_up_and_measured_steps_are_used():
    part, words = study_of({batch: [steps(batch)] * 2 for batch in BATCHES} | {4096: [9000] * 2})
    assert part["batches"][-1]["left_out_error"] == pytest.approx(steps(4096) / 9000 - 1, abs=0.005)
    assert part["points"][-1]["steps"] == pytest.approx(9000) and part["quickest"] == 16
    assert part["points"][-2]["steps"] == pytest.approx(math.sqrt(9000 * steps(1024)))
    assert "use the measured steps" in words


@pytest.mark.parametrize(("power", "side"), [(1, "above 4,096"), (0, "below 64")])
def test_a_critical_batch_size_that_the_data_do_not_bound_is_not_named(power, side):
    part, words = study_of({batch: [1e6 / batch**power] * 2 for batch in BATCHES})
    assert part["fit"]["critical_batch_size"] is None and side in words


def test_one_batch_size_speaks_only_for_itself_and_none_for_nothing():
    part, words = study_of({256: [100, 400]})
    assert "Validations lie up to 50% of the steps" in words
    assert {x["ranks"]: x["steps"] for x in part["points"] if x["steps"]} == {4: pytest.approx(200)}
    part, words = study_of({64: [Reach.AT_ONCE], 256: [Reach.UNFINISHED]})
    assert part["knee"] is None and "choose a harder target" in words and "unfinished" in words


def summary_of(by_batch, efficiencies=(1, 0.95, 0.9), shares=False):
    """Of 1, 2 and 4 GPUs, whose batches are 100, 200 and 400."""
    counts = zip((1, 2, 4), efficiencies, strict=True)
    sizes = [Size([studies.measurement(n, share, shares)]) for n, share in counts]
    found = results(studies.planned(None, [1, 2, 4]), sizes) | {"min_efficiency": 0.8}
    part = {"metric": "loss", "value": 1, "length": "9 epochs", "notes": [], "seeds": 1}
    runs = {batch: outcomes([value]) for batch, value in by_batch.items()}
    return " ".join(findings(found | {"target": part | estimate(runs, sizes, [])}))


def test_only_the_time_to_the_target_says_what_to_ask_for():
    words = summary_of({100: 1000, 200: 1000, 400: 1000})
    assert words.startswith("To reach loss 1, ask for 1 GPU") and words.lower().count("ask") == 1
    assert "suggest 4 GPUs" in words and "4 GPUs would reach the target later than 1," in words
    words = summary_of({100: 1000, 200: 500, 400: Reach.MISSED})
    assert "Nothing shows that 4 GPUs would reach the target" in words
    words = summary_of({100: 1000, 200: 500, 400: 250}, (1, 0.95, 0.75))
    assert "is 4 GPUs (33.3 s, 0.037 GPU-hours); ask for that" in words
    assert "Its parallel efficiency is below the minimum of 80%" in words


def test_counts_that_cannot_be_judged_are_named_and_never_recommended():
    words = summary_of({100: 1000, 200: 500})
    assert "the quickest choice is 2 GPUs" in words
    assert "This leaves out 4 GPUs" in words and "add 400 to --batch-sizes" in words
    words = summary_of({100: 1000, 400: 250}, shares=True)
    assert "No rank count can be recommended for reaching loss 1, since all were over" in words


def test_the_time_axis_stays_legible_under_the_wide_interval_of_two_repeats():
    part, _ = study_of({batch: [steps(batch)] * 2 for batch in BATCHES}, (1.0, 4.0))
    left, right = Figure().subplots(1, 2)
    target_plot.draw(left, right, {"target": part, "device": "gpu"})
    low, high = right.get_xlim()
    assert 2 <= sum(low <= tick <= high for tick in right.get_xticks()) <= 7


def test_results_of_other_code_or_paths_are_warned_of_until_that_is_undone(tmp_path):
    (task := tmp_path / "task.py").write_text("first = 1\n")
    (config := tmp_path / "config.yaml").write_text("task: task.py:Own\npaths: {data: a}\n")

    def first_line(*overrides):
        source = (str(config), *overrides)
        study = Study(load(config, overrides), source, Target(), [1], None, 1, 1, 1, tmp_path / "s")
        (trial,) = study.trials()
        if not trial.measurement:
            trial.job.folder.create()
            write_config(trial.job.folder, trial.job.loaded.config)
            studies.measurement(1, 1).write(trial.job.folder.measurement)
        publish(study, [trial])
        return json.loads((study.folder / "scaling.json").read_text())["summary"][0]

    assert "Warning" not in first_line()
    assert "ran with other paths" in first_line("paths.data=b")
    task.write_text("second = 2\n")
    assert all("the task's code has changed" in first_line() for _ in range(2))
    task.write_text("first = 1\n")
    assert "Warning" not in first_line()
    (training := RunFolder(tmp_path / "s" / "trainings" / "batch-000008-seed-0")).create()
    RunRecord(mathematics={}, task_sha256="0" * 64).write(training.record)
    assert "the task's code has changed" in first_line()


@pytest.mark.parametrize(
    ("setting", "advice"),
    [
        ("validate.target=0.8", "a harder validate.target"),
        ("validate.patience=1", "a higher validate.patience"),
        ("validate.target=0.95", "a longer train.length"),
    ],
)
def test_a_finished_run_is_told_what_would_continue_it(setting, advice):
    history = ScoreHistory({})
    for number, score in enumerate([0.9, 0.7], 1):
        history.add("accuracy", number, score)
    at = Manifest(step=2, position=2, elapsed=1, values=history.state())
    assert what_continues(load("quickstart", [setting]).config, at) == advice


def test_the_crossing_is_interpolated_in_either_direction_and_past_a_nan():
    def crossed(mode, target, *scores):
        rows = [{"step": 10 * n, "loss": score} for n, score in enumerate(scores, 1)]
        return crossing(rows, Validate(mode=mode, target=target))

    assert crossed("min", 2, 9, 5, 1, 3, 0) == ("reached", 27.5, 10)
    assert crossed("max", 2, 1, math.nan, 5) == ("reached", 15, 20)
    assert crossed("max", 2, 2, 3) == ("at_once", None, None)
    assert crossed("min", 2, 3, math.nan) is None


@pytest.mark.parametrize(("mode", "sign"), [("min", 1), ("max", -1)])
def test_a_target_once_reached_ends_the_run_until_it_is_made_harder(mode, sign):
    history, rule, ended = ScoreHistory({}), Validate(mode=mode, target=2 * sign), []
    for number, score in enumerate([3, math.nan, 2, 4], 1):
        history.add("loss", number, score * sign)
        ended.append(ScoreHistory(history.state()).ends_the_run(rule))
    assert ended == [False, False, True, True]
    assert not history.ends_the_run(Validate(mode=mode, target=sign))
    hashes = {run_hash(load("quickstart", words).config) for words in ([], ["validate.target=1"])}
    assert len(hashes) == 1


def planned(*overrides, ranks=(2, 4, 64), mode=None, target="accuracy=0.9", batches=None):
    source = ("quickstart", *overrides)
    study = Study(load(source[0], source[1:]), source, Target(), ranks, mode, 1, 1, 1, None)
    return Trainings(study, Design.of(study, target, batches, 1), study.trials()[0])


def test_each_training_is_the_configs_own_run_at_another_batch_size():
    own = ("train.schedule.reference_batch_size=256", "train.length=4000", "validate.patience=2")
    trainings = planned(*own, "train.max_micro_batch=48")
    configs = {run.batch_size: run.job.loaded.config for run in trainings.runs}
    assert list(configs) == [128, 512, 2048, 4096] and trainings.target.ranks == 2
    for size, config in configs.items():
        plain = load("quickstart", [*own, f"train.batch_size={size}"]).config
        assert run_hash(config) == run_hash(plain) and config.train.length == plain.train.length
        rate = LearningRate(1.0, config.train.schedule, size, 10**9)
        assert rate(99) == pytest.approx(size / 256)
        assert config.train.max_micro_batch == 32  # a rank's 64 examples, in two pieces
        assert config.validation.patience is None
    assert [x.validation.every.amount for x in configs.values()] == [40, 10, 2, 1]
    said = " ".join(running.cost(trainings, trainings.runs, timed=False))
    assert "at most 27,100,000 examples" in said and "train.length, train.schedule.warmup" in said


def test_what_cannot_be_accumulated_or_validated_more_often_stays_as_it_is():
    assert planned("train.sync_batch_norm=true").micro_batch is None
    strong = planned(mode="strong")
    assert strong.design.batch_sizes == [128] and strong.micro_batch is None
    plateau = planned("train.schedule={name: plateau, factor: 0.5, patience: 2}")
    assert str(plateau.validation_interval(512)) == "1 epoch"
    assert "same learning rate" in " ".join(running.cost(plateau, plateau.runs, timed=False))
    assert planned(target="loss=0.3").design.mode == "min"


@pytest.mark.parametrize(
    ("overrides", "options", "message"),
    [
        *(([], {"target": x}, "METRIC=VALUE") for x in ("0.9", "=1", "a>=1", "a=nan", "a=90%")),
        ([], {"target": "f1=0.5"}, "add validate.metric=f1"),
        ([], {"batches": "64,0"}, "--batch-sizes takes"),
        ([], {"batches": "1"}, "2 ranks need at least 2"),
        ([], {"batches": "64", "mode": "strong"}, "one batch size"),
        (["train.length=1 h"], {}, "use steps or epochs"),
        (["task=script", "command=[python, train.py]"], {}, "needs a config with a task"),
    ],
)
def test_mistakes_are_refused(overrides, options, message):
    with pytest.raises(UsageError, match=message):
        _ = planned(*overrides, **options).runs
