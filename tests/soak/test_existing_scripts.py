"""The rarer kinds of Keras script, and whole processes that stop, fail and hang."""

import sys

import pytest

from tests.rigs.dropin import Played
from tests.rigs.product import CHECKOUT, Run, bare_mpirun, finish, ringleader, start, until

FIT = CHECKOUT / "examples" / "fit.py"
RECIPES = [
    "sgd_clipped",
    "adam",
    "sparse",
    "sparse_xla",
    "subclassed_xla",
    "compiled_again",
    "synchronised",
    "eager",
    "unknown_length",
    "generator",
    "shuffled_then_sharded",
    "accumulated",
    "on_batch",
    "evaluated_first",
    "tape",
    "reductions",
    "reductions_xla",
    "reductions_eager",
    "class_weights",
    "unreduced",
    "repeated_rows",
    "repeated_rows_xla",
    "repeated_rows_eager",
    "repeated_rows_scaled",
    "repeated_rows_tape",
    "repeated_rows_run_out",
    "clipped_by_hand",
    "stateful_twice",
    "extremes",
    "one_to_validate",
    "one_to_train",
]
# Each rank rounds its own gradients to 11 or 8 bits.
ROUNDED = {"half_precision": 1e-3, "half_precision_xla": 1e-3, "bfloat16": 3e-2}
RESUMES = ["resumed_stream", "resumed_arrays", "resumed_filtered"]
SCENES = [*RESUMES, "repeated", "two_fits", "workers", "backed_up"]
FAULTY = """
import sys, time
from ringleader import trainer
trainer.init()
import keras, numpy as np

def fault(batch, logs):
    if batch == 2 and trainer.rank() == 1:
        {fault}

model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])
model.compile("sgd", "mse")
x = trainer.shard(np.linspace(0, 1, 40))
listed = [trainer.RunCallback("run"), keras.callbacks.LambdaCallback(on_train_batch_end=fault)]
trainer.distribute(model).fit(x, x, batch_size=2, callbacks=listed)
"""


@pytest.fixture(scope="module")
def three(tmp_path_factory):
    return Played(tmp_path_factory.mktemp("three ranks"), 3, [*RECIPES, *ROUNDED])


@pytest.fixture(scope="module")
def two(tmp_path_factory):
    return Played(tmp_path_factory.mktemp("two ranks"), 2, SCENES)


@pytest.mark.parametrize("recipe", [*RECIPES, *ROUNDED])
def test_three_ranks_end_identical_and_as_one_process(three, recipe):
    three.assert_as_plain_keras(recipe, ROUNDED.get(recipe, 1e-5))


@pytest.mark.parametrize("scene", RESUMES)
def test_each_kind_of_input_resumes_bit_for_bit(two, scene):
    played = two.agreed(scene)
    assert played["codes"] == [130, 75]
    assert played["resumed"]["weights"] == played["unbroken"]["weights"]
    assert played["resumed"]["loss"] == pytest.approx(played["unbroken"]["loss"], rel=1e-6)


def test_a_finished_fit_is_loaded_and_only_more_epochs_train_on(two):
    played = two.agreed("repeated")
    assert played["again"] == played["short"]
    assert played["longer"] == played["unbroken"] != played["short"]


def test_a_second_fit_has_a_folder_of_its_own_and_the_model_still_exports(two):
    import tensorflow as tf

    weights = two.agreed("two_fits")["weights"]
    assert Run(two.folder / "two-fits").steps() == [2, 3]
    assert Run(two.folder / "two-fits" / "fit-2").steps() == [4, 6]
    exported = tf.saved_model.load(two.folder / "exported")
    assert [variable.numpy().tolist() for variable in exported.variables] == weights


def test_worker_processes_change_nothing(two):
    without, with_workers = two.agreed("workers")
    assert len(without["loss"]) == 3
    assert with_workers == without


def test_keras_own_backup_resumes_every_rank(two):
    unbroken, _, resumed = two.agreed("backed_up")
    assert resumed["weights"] == unbroken["weights"]
    assert resumed["loss"] == unbroken["loss"][1:]


def test_a_plain_process_loads_neither_mpi_nor_horovod(tmp_path):
    plain = Played(tmp_path, 1, ["adam", "tape", "resumed", "fit_example"])
    assert plain.ranks[0]["modules"] == []
    plain.assert_as_plain_keras("adam", 1e-6)
    plain.assert_as_plain_keras("tape", 1e-6)
    played = plain.agreed("resumed")
    assert played["codes"] == [130, 75]
    assert played["resumed"]["weights"] == played["unbroken"]["weights"]


def test_the_example_stops_and_resumes_under_the_launcher(tmp_path):
    run = Run(tmp_path / "run")
    words = ["run", "-n", 2, "--run-dir", run, "--", "python", FIT, "--epochs", 40]
    process = start(*words, cwd=tmp_path)
    until(run.logged_step, "the first epoch", process)
    ringleader("stop", run).expect(0)
    finish(process).expect(130)
    stopped = run.status()
    assert (stopped["state"], stopped["stop_reason"]) == ("stopped", "ringleader stop")
    assert not (tmp_path / "rings.keras").exists()
    result = ringleader("resume", run, cwd=tmp_path).expect(0)
    assert f"resuming from step {stopped['step']}" in result.stdout
    assert [row["step"] for row in run.rows("validation")] == list(range(32, 41 * 32, 32))
    assert run.status()["state"] == "finished"
    assert (tmp_path / "rings.keras").is_file()


@pytest.mark.parametrize(("fault", "kind"), [("1 / 0", "error"), ("sys.exit()", "exit")])
def test_a_fault_under_bare_mpirun_ends_the_job_with_a_verdict(tmp_path, fault, kind):
    (tmp_path / "train.py").write_text(FAULTY.format(fault=fault))
    ringleader("train.py", program=sys.executable, prefix=bare_mpirun(2), cwd=tmp_path).expect(1)
    failure = Run(tmp_path / "run").status()["failure"]
    assert (failure["kind"], failure["rank"]) == (kind, 1)


@pytest.mark.parametrize(("fault", "kind"), [("1 / 0", "error"), ("time.sleep(999)", "hang")])
def test_a_fault_under_the_launcher_has_one_verdict(tmp_path, fault, kind):
    (tmp_path / "train.py").write_text(FAULTY.format(fault=fault))
    settings = ["--run-dir", "run", "watchdog.timeout=5s"]
    ringleader("run", "-n", 2, *settings, "--", "python", "train.py", cwd=tmp_path).expect(1)
    failure = Run(tmp_path / "run").status()["failure"]
    assert (failure["kind"], failure["rank"], failure["step"]) == (kind, 1, 3)
    assert "in fault" in failure["details"]
