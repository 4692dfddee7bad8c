"""A vocabulary is one and the same on every rank and in every later process, or is named."""

from contextlib import closing

import pytest

from ringleader.cluster.guard.heartbeat import Heartbeat
from ringleader.cluster.placement import Started
from ringleader.cluster.run.folder import RunFolder
from ringleader.configs.loader import load
from ringleader.trainer import UsageError
from ringleader.trainer.distributed.world import Alone
from ringleader.trainer.inference.export import export
from ringleader.trainer.inference.restoring import RestoredTask, open_chosen
from ringleader.trainer.process.runtime import plain_runtime
from tests.rigs.product import FIXTURES, Run, ringleader, write_config

NAMED = "disagree on the vocabulary of lookup"


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("words")
    settings = {"validate": {"every": None}, "test": {"splits": []}}
    config = write_config(
        folder, "words.py:Words", train={"batch_size": 8, "length": 2}, **settings
    )
    run = Run(folder / "run")
    run.command, run.config = ("run", config, "--run-dir", run), config
    run.said = ringleader(*run.command, "-n2", env={"PYTHONHASHSEED": "random"}).expect(0).output
    return run


def test_ranks_share_the_order_of_a_set_and_hear_once_of_a_coupled_loss(trained):
    assert trained.steps() == [2]
    assert trained.said.count("warning: an example's loss changes with the other examples") == 1


def test_ranks_that_disagree_are_refused(trained):
    more = (*trained.command, "train.length=4", "-n2")
    said = ringleader(*more, env={"REVERSED_ON_RANK_1": "1"}).expect(2).output
    assert f"ranks 0 and 1 {NAMED}" in said


def test_a_resume_with_another_is_refused(trained):
    more = (*trained.command, "train.length=4", "-n1")
    said = ringleader(*more, env={"PYTHONHASHSEED": "1"}).expect(2).output
    assert f"the checkpoint and this process {NAMED}" in said
    assert trained.steps() == [2]


def test_so_are_evaluate_predict_and_export(trained, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(FIXTURES)
    loaded, run = load(trained.config), RunFolder.at(trained.path)
    runtime = plain_runtime(Alone(Heartbeat(), Started.read()))
    monkeypatch.setenv("REVERSED_ON_RANK_1", "1")
    monkeypatch.setattr("tasks.my_rank", lambda: 1)
    for method in ("evaluate", "predict"):
        restored = RestoredTask(loaded, runtime, "test", method)
        checkpoint = open_chosen(run, loaded.config, "latest")
        with closing(checkpoint), pytest.raises(UsageError, match=NAMED):
            restored.load(checkpoint)
    with pytest.raises(UsageError, match=NAMED):
        export(loaded, run, "latest", tmp_path / "model", None, None)
