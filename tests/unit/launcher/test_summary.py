"""A run's status in words."""

import shutil

from ringleader.launcher.summary import score_names
from tests.rigs.product import FIXTURES, ringleader


def test_a_metric_that_begins_like_a_learning_rate_is_still_a_score():
    optimizers = ["lr", "lr_critic", "grad_norm_critic", "lr_actor", "grad_norm_actor"]
    scores = ["loss", "lrap", "lr_accuracy", "grad_normality"]
    assert score_names(["step", "epoch", "examples", "elapsed", *optimizers, *scores]) == scores


def test_status_shows_such_a_metric(tmp_path):
    run = shutil.copytree(FIXTURES / "format-1", tmp_path / "run")
    table = "step,epoch,examples,elapsed,loss,lrap,lr,grad_norm\n7,1,112,2,0.5,0.875,0.01,3\n"
    (run / "metrics" / "train.csv").write_text(table)
    assert "loss 0.5, lrap 0.875 (step 7)" in ringleader("status", run).expect(0).stdout
