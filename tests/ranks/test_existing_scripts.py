"""Existing Keras scripts on real ranks, which are seeded differently and read different shards."""

import re
from importlib.util import find_spec

import numpy as np
import pytest

from tests.rigs.dropin import Played, reference
from tests.rigs.product import Run
from tests.rigs.rescued_fit import outcome, resumed_from

RECIPES = [
    "sgd_clipped",
    "adam",
    "subclassed",
    "two_optimizers",
    "xla",
    "overflow",
    "patient_callbacks",
    "tape",
    "reductions",
    "masked_xla",
    "repeated_rows",
    "extremes",
    "branching_step",
    "clipped_by_hand",
    "metric_of_the_weights",
    "accumulators",
    "passing_setting",
    "computed_momentum",
    "graph_in_eager_step",
]
SCENES = [
    "writers",
    "one_rank_stops",
    "hidden_optimizer",
    "unlike_models",
    "not_finite",
    "resumed",
    "resumed_stateful",
    "stopped_as_an_epoch_begins",
    "logs_in_any_order",
    "fit_example",
    "tape_example",
    "adapted_in_keras_3",
    "adapted_and_trained",
    "unlike_layers",
    "adapted_alone",
    "adapted_apart",
    "orders",
    "without_lockstep",
    "unshared",
    "unrestored",
    "collectives",
    "fused_adam",
    "fused_sgd_clipped",
    "fused_overflow",
    "fused_rate_from_python",
    "fused_computed_momentum",
    "stopped_unawares",
    "ended_unawares",
    "ends_of_epochs",
    "rescued_ordinary_steps",
    *["adapted_in_keras_2"] * bool(find_spec("tf_keras")),
]


@pytest.fixture(scope="module")
def two(tmp_path_factory):
    return Played(tmp_path_factory.mktemp("two ranks"), 2, RECIPES + SCENES)


@pytest.mark.parametrize("recipe", RECIPES)
def test_two_ranks_end_identical_and_as_one_process_on_the_joined_batches(two, recipe):
    two.assert_as_plain_keras(recipe)


def test_the_recipes_reach_what_they_are_for():
    assert reference("overflow")["halvings"] == 1
    stopped = reference("patient_callbacks")
    assert len(stopped["loss"]) < 30
    assert len(set(stopped["learning_rate"])) > 1


def test_only_a_step_that_cannot_be_split_goes_without_xla(two):
    assert "trains without XLA" in two.said("two_optimizers")[0]
    assert "warning" not in two.said("xla")[0]


def test_an_ordinary_step_has_one_all_reduce_and_no_other_message(two):
    assert two.agreed("collectives") == {
        "watched": [1, 0],
        "xla": [1, 0],
        "own step": [1, 0],
        "meddled with": [1, 6],
    }


@pytest.mark.parametrize("recipe", ["adam", "sgd_clipped", "overflow", "rate_from_python"])
def test_a_large_models_update_is_compiled_if_it_can_be(two, recipe):
    two.assert_as_plain_keras(f"fused_{recipe}", recipe=recipe)
    assert two.said(f"fused_{recipe}")[0].endswith("compiled") == (recipe != "rate_from_python")


def test_a_large_models_step_may_compute_its_optimizers_settings(two):
    two.assert_as_plain_keras("fused_computed_momentum", recipe="computed_momentum")


def test_a_stop_vote_travels_with_the_next_gradients_and_the_resume_is_exact(two):
    played = two.agreed("stopped_unawares")
    assert played["stopped"] == [75, 3]
    assert played["resumed"] == played["unbroken"]


def test_a_rank_that_is_told_to_stop_training_takes_the_step_that_it_has_announced(two):
    played = two.agreed("ended_unawares")
    assert (played["steps"], len(played["loss"])) == (3, 1)


def test_reading_ahead_ends_no_epoch_before_its_last_step(two):
    assert two.agreed("ends_of_epochs") == [0, 4, 8]


def test_a_rescue_saves_the_last_ordinary_step_also_if_the_batch_after_it_fails(two):
    two.agreed("rescued_ordinary_steps")
    assert resumed_from(two.folder / "failing") == [3, 6]
    assert outcome(two.folder / "failing") == outcome(two.folder / "not-failing")


def test_only_rank_0_writes_and_prints(two):
    written = {path.name for path in (two.folder / "written-by-0").iterdir()}
    assert written == {"each.weights.h5", "last.weights.h5", "log.csv", "board"}
    assert not list((two.folder / "written-by-1").iterdir())
    first, second = two.said("writers")
    assert "Epoch 2/2" in first
    assert second == ""


def test_ranks_agree_on_batch_logs_and_statistics_but_not_on_dropout_masks(two):
    first, second = two.results("writers")
    assert len(first["seen"]) == 4
    assert first["seen"] == second["seen"]
    assert first["weights"] == second["weights"]
    assert first["mask"] != second["mask"]


def test_rank_0_may_save_and_evaluate_alone_and_all_can_read_what_all_saved(two):
    first, second = two.results("writers")
    assert first["alone"] > 0
    assert first["loaded"] == second["loaded"] == first["weights"]


def test_a_saved_model_loads_and_trains_in_plain_keras(two):
    import keras

    model = keras.saving.load_model(two.folder / "model.keras")
    assert [w.tolist() for w in model.get_weights()] == two.results("writers")[0]["weights"]
    assert type(model) is keras.Sequential
    assert type(model.optimizer) is keras.optimizers.SGD
    model.train_on_batch(np.ones((2, 4)), np.ones((2, 1)))
    assert model.optimizer.iterations.numpy() == 5


def test_data_that_is_not_divided_gets_a_warning(two):
    assert "ranks 0 and 1 were given the same first batch" in two.said("writers")[0]
    assert "shuffle after sharding" in two.said("one_rank_stops")[0]
    assert "warning" not in two.said("adam")[0]


@pytest.mark.parametrize("script", ["in_keras_3", "in_keras_2", "trained"])
def test_layers_adapted_on_shards_or_on_the_whole_are_those_of_one_process(two, script):
    from tests.fixtures.dropin import adapting, recipes

    if script == "in_keras_2":
        pytest.importorskip("tf_keras")
    scene = "adapted_and_trained" if script == "trained" else f"adapted_{script}"
    found, expected = two.agreed(scene), getattr(adapting, script)(recipes.Plain)
    assert found.keys() == expected.keys()
    for case, values in expected.items():
        np.testing.assert_allclose(found[case], values, 1e-5, 1e-5, False, err_msg=case)
    assert "warning" not in two.said(scene)[0]


def test_a_layer_that_cannot_be_merged_is_named_unless_distribute_shares_it(two):
    from tests.fixtures.dropin.adapting import NUMBERS

    named = re.findall(r"warning: ranks 0 and 1 .* the layer (\w+)", two.said("unlike_layers")[0])
    assert sorted(named) == ["alone", "by_hand", "own_on_shard", "reordered"]
    expected = (NUMBERS[:2] - NUMBERS.mean(0)) / NUMBERS.std(0)
    np.testing.assert_allclose(two.agreed("unlike_layers")["outputs"], expected, atol=1e-5)


def test_a_rank_adapts_alone_while_the_others_wait_at_a_barrier_of_their_own(two):
    for rank, found in enumerate(two.results("adapted_alone")):
        assert (found["by 0"], found["by 1"]) == (["a"], ["b"])
        assert found["0 first"] == found["1 first"] == found["own column"] == ["ab"[rank]]
        assert sorted(found["together"]) == ["a", "b"]
        notice = rf"rank {rank} waits up to .* the adapt in scenes.py:\d+, and then adapts alone"
        assert any(re.fullmatch(notice, line) for line in found["notices"])
    assert "warning" not in two.said("adapted_alone")[0]


def test_ranks_that_adapt_to_folds_or_features_of_their_own_keep_their_results(two):
    assert two.results("adapted_apart") == [[[0], [1]], [[1], [1, 1]]]


@pytest.mark.parametrize("way", ["split", "names", "slices", "shuffle", "generator"])
def test_data_that_differs_before_shard_is_named_with_its_line(two, way):
    said = two.results("orders")[0]
    assert said[f"{way} alike"] == ""
    assert re.fullmatch(
        r"warning: ranks 0 and 1 gave trainer.shard different .* scenes.py:\d+, .*\n",
        said[f"{way} unlike"],
    )


def test_an_order_that_is_left_to_chance_is_named_and_watching_one_changes_nothing(two):
    first, second = two.results("orders")
    assert "shuffles the data in its own way" in first["unseeded"]
    assert "in no fixed order" in first["unseeded"]
    assert second["generated"] == np.random.default_rng(1).permutation(20)[1::2].tolist()


def test_a_loop_without_lockstep_is_told_of_unlike_data_at_its_first_step(two):
    two.agreed("without_lockstep")
    assert "gave trainer.shard different data" in two.said("without_lockstep")[0]


def test_a_callback_that_stops_one_rank_stops_all(two):
    assert two.agreed("one_rank_stops")["steps"] == 2


def test_an_optimizer_that_is_not_averaged_is_a_failure(two):
    failure = two.agreed("hidden_optimizer")
    assert (failure["kind"], failure["rank"]) == ("drift", 1)
    assert "trainer.average_gradients" in failure["cause"]


def test_ranks_with_different_models_are_refused(two):
    refusal = two.agreed("unlike_models")["refused"]
    assert "model/model/dense/bias is [1] on rank 0 but [2] on rank 1" in refusal


def test_a_loss_that_is_not_finite_is_blamed_on_its_rank(two):
    status = Run(two.folder / "not-finite").status()
    assert status["state"] == "failed"
    assert [status["failure"][key] for key in ("kind", "rank", "step")] == ["non_finite", 1, 2]


def test_a_fit_that_is_stopped_twice_ends_bit_for_bit_as_an_unbroken_one(two):
    played = two.agreed("resumed")
    assert played["codes"] == [130, 75]
    assert played["resumed"]["weights"] == played["unbroken"]["weights"]
    assert played["resumed"]["val_loss"] == played["unbroken"]["val_loss"]
    assert played["resumed"]["loss"] == pytest.approx(played["unbroken"]["loss"], rel=1e-6)
    resumed, unbroken = (Run(two.folder / f"{name}-dataset") for name in ("resumed", "unbroken"))
    assert [attempt["first_step"] for attempt in resumed.record()["attempts"]] == [0, 8, 9]
    assert resumed.rows("validation", ["elapsed"]) == unbroken.rows("validation", ["elapsed"])
    assert [row["examples"] for row in resumed.rows("train")][:3] == [37, 74, 111]


def test_each_ranks_recurrent_state_and_a_maximum_last_through_epochs_and_a_stop(two):
    two.assert_as_plain_keras("resumed_stateful", recipe="stateful")
    attempts = Run(two.folder / "stateful").record()["attempts"]
    assert [attempt["first_step"] for attempt in attempts] == [0, 3]


@pytest.mark.parametrize("recipe", ["reductions", "masked_xla", "repeated_rows", "extremes"])
def test_what_is_joined_rightly_gets_no_warning(two, recipe):
    assert "warning" not in two.said(recipe)[0]


def test_a_stop_as_an_epoch_begins_leaves_the_best_checkpoint_as_it_was_scored(two):
    played, run = two.agreed("stopped_as_an_epoch_begins"), Run(two.folder / "begun")
    assert (played["code"], run.steps(), run.status()["best"]["step"]) == (75, [3], 3)
    weights = [x for key, x in run.tensors().items() if key.endswith(("/kernel", "/bias"))]
    assert np.sort(np.concatenate(weights, None)).tolist() == played["scored"]


def test_batch_logs_are_averaged_by_name(two):
    assert two.agreed("logs_in_any_order")["seen"] == [{"one": 1, "ten": 10}]


def test_the_fit_example_learns_and_leaves_a_run_folder(two):
    two.agreed("fit_example")
    (folder,) = (two.folder / "runs").iterdir()
    status, rows = Run(folder).status(), Run(folder).rows("validation")
    assert (status["state"], status["step"], status["world_size"]) == ("finished", 4 * 32, 2)
    assert [row["epoch"] for row in rows] == [1, 2, 3, 4]
    assert status["best"]["value"] == max(row["accuracy"] for row in rows) > 0.85
    assert (two.folder / "rings.keras").is_file()


def test_the_tape_example_learns(two):
    two.agreed("tape_example")
    losses = [float(line.split()[-1]) for line in two.said("tape_example")[0].splitlines()]
    assert len(losses) == 10
    assert losses[-1] < losses[0] / 5


@pytest.mark.parametrize(
    ("loss", "operation"),
    [("contrast", "matmul"), ("correlation", "einsum/Einsum"), ("centred", "sub")],
)
def test_a_loss_that_mixes_examples_is_named_with_its_operation(two, loss, operation):
    (warning,) = two.results("unshared")[0][loss]
    assert f"mixes the examples of a batch (see its operation {operation})" in warning


def test_what_each_rank_has_for_itself_is_named_until_the_advice_is_followed(two):
    found = two.results("unshared")[0]
    causes = ["batch norm (norm)", "updates model/queue", "differ in model/mask", "the same noise"]
    for warning, cause in zip(found["apart"], causes, strict=True):
        assert cause in warning
    assert found["alike"] == []


def test_a_resume_names_what_it_cannot_bring_back(two):
    found = two.results("unrestored")[0]
    stopped, resumed = found["inexact"]
    causes = ["other batches", "draws with tf.random", "model/mask", "restore Stop.steps;"]
    for warning, cause in zip(resumed, causes, strict=True):
        assert cause in warning
    assert [stopped, *found["exact"]] == [[], [], []]
