"""What a run folder and its readers know of a script's `fit`s."""

import contextlib
import io
import logging
import os
import signal

import keras
import pytest

from ringleader import trainer
from ringleader.cluster.protocol import Exit
from ringleader.cluster.run.folder import RunFolder
from ringleader.cluster.supervision.verdict import Outcome
from ringleader.configs.errors import ApiError
from ringleader.launcher import summary
from ringleader.launcher.api import control
from tests.fixtures.dropin import recipes
from tests.rigs.product import Run

pytestmark = pytest.mark.usefixtures("alone")


def model(rate=0.1):
    return trainer.distribute(recipes.smooth(keras.optimizers.SGD(rate)))


def fit(model, *callbacks, **options):
    return model.fit(*recipes.examples(8), 2, verbose=0, callbacks=list(callbacks), **options)


def after_batch(number, act):
    return keras.callbacks.LambdaCallback(on_train_batch_end=lambda n, logs: n == number and act())


def test_status_stop_and_the_last_message_follow_a_second_fit(tmp_path, caplog, monkeypatch):
    monkeypatch.setattr("ringleader.trainer.keras_adapter.fit.guard._POLL_SECONDS", 0)
    net, folder, seen = model(), RunFolder(tmp_path), []
    fit(net, trainer.RunCallback(tmp_path))
    assert (control.status(folder)["fit"], control.status(folder)["step"]) == (1, 4)

    def stop():
        seen.append(control.status(folder)["state"])
        control.stop(folder, wait=False)

    with pytest.raises(SystemExit, match="130"):
        fit(net, trainer.RunCallback(tmp_path), after_batch(0, stop))
    status, (step,) = control.status(folder), Run(tmp_path / "fit-2").steps()
    assert step < 4
    assert (seen, status["state"], status["fit"], status["step"]) == (
        ["running"],
        "stopped",
        2,
        step,
    )
    assert status["weights_sha256"] == Run(tmp_path / "fit-2").manifest()["weights_sha256"]
    assert ["fit", "2"] in map(str.split, summary.status_text(status).splitlines())
    with caplog.at_level(logging.INFO, "ringleader"):
        summary.announce(folder, Outcome(Exit.STOPPED))
    assert f"the newest checkpoint is at step {step} of fit 2" in caplog.text


def test_a_failure_in_a_second_fit_is_the_runs(tmp_path):
    net = model()
    fit(net, trainer.RunCallback(tmp_path))
    with pytest.raises(ZeroDivisionError):
        fit(net, trainer.RunCallback(tmp_path), after_batch(1, lambda: 1 / 0))
    status = control.status(RunFolder(tmp_path))
    assert (status["state"], status["fit"]) == ("failed", 2)
    assert "ZeroDivisionError" in status["failure"]["cause"]


def test_a_resume_says_whose_learning_rate_it_takes_and_warns_if_the_script_has_changed(
    tmp_path, capfd
):
    def attempt(rate):
        net, stop = model(rate), after_batch(0, lambda: os.kill(os.getpid(), signal.SIGTERM))
        halve = keras.callbacks.LearningRateScheduler(lambda epoch, now: now / 2 if epoch else now)
        with pytest.raises(SystemExit):
            fit(net, trainer.RunCallback(tmp_path), halve, stop, epochs=9)
        return [line for line in capfd.readouterr().out.splitlines() if "learning rate" in line]

    assert attempt(0.5) == attempt(0.5) == []
    assert attempt(0.5) == ["the learning rate is the checkpoint's 0.25, not the script's 0.5"]
    (line,) = attempt(0.1)
    assert line.startswith(
        "warning: the learning rate is the checkpoint's 0.125, not the script's 0.1;"
    )


@pytest.mark.parametrize("validation", [None, recipes.examples(4, seed=1)], ids=["alone", "beside"])
def test_a_training_metric_chooses_the_best_checkpoint(tmp_path, validation):
    """The highest loss, since the lowest would be the last, which is kept anyway."""
    run = trainer.RunCallback(tmp_path, monitor="loss", mode="max")
    history = fit(model(), run, epochs=3, shuffle=False, validation_data=validation).history
    best = control.status(RunFolder(tmp_path))["best"]
    assert (best["metric"], best["step"]) == ("train_loss", 4)
    assert best["value"] == max(history["loss"])
    recorded = [row["loss"] for row in Run(tmp_path).rows("validation")]
    assert recorded == pytest.approx(history.get("val_loss", []))


def test_a_training_metric_that_does_not_exist_is_named(tmp_path):
    with pytest.raises(ApiError, match=r"there is no los to monitor; did you mean loss"):
        fit(model(), trainer.RunCallback(tmp_path, monitor="los", mode="min"))


def test_a_fit_needs_no_file_behind_sys_stderr(tmp_path):
    with contextlib.redirect_stderr(io.StringIO()):
        fit(model(), trainer.RunCallback(tmp_path))
    assert control.status(RunFolder(tmp_path))["state"] == "finished"
