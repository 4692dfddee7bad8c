"""Which checkpoints `evaluate` scores, while the run saves, removes and goes back on them."""

import shlex
import shutil

import pytest
from typer.testing import CliRunner

from ringleader.cluster.run import checkpoints
from ringleader.cluster.run.evaluations import (
    CheckpointScores,
    EvaluationResults,
    Selection,
    describe_data,
    set_aside,
)
from ringleader.cluster.run.folder import RunFolder
from ringleader.cluster.run.lease import Lease
from ringleader.cluster.run.records import TENSORS
from ringleader.configs.errors import UsageError
from ringleader.configs.loader import load
from ringleader.launcher.cli.app import make_app
from ringleader.trainer.inference.evaluate import CheckpointQueue, QueueState
from tests.rigs.records import Records
from tests.rigs.saved_runs import save_checkpoint, served_run
from tests.rigs.served import random_weights, read_csv


@pytest.fixture
def run(tmp_path):
    folder = served_run(tmp_path)
    save(folder, 30, 40, 50)
    return folder


def save(run, *steps, seed=0):
    for step in steps:
        save_checkpoint(run, step, random_weights(step + seed))


def ledger(run):
    return EvaluationResults(RunFolder(run.evaluations / "validation"), run)


def agenda(run, watch=False, **selection):
    config, book = load(run.config).config, ledger(run)
    book.expect(describe_data(config, "validation") | {"examples": 3})
    return CheckpointQueue(run, config, book, Selection(**selection), watch)


def work_off(agenda):
    """The steps that come up. The score of each is one of its weights."""
    steps = []
    while agenda.advance() == QueueState.SCORE:
        manifest, value = agenda.checkpoint.manifest, agenda.checkpoint.read("model/out/bias")[0]
        checksum, scores = manifest.checksums[TENSORS], {"loss": value}
        agenda.results.add(
            CheckpointScores(step=manifest.step, checksum=checksum, examples=3, scores=scores), None
        )
        steps.append(manifest.step)
    return steps


def test_nothing_is_scored_twice(run):
    assert work_off(agenda(run, checkpoint="best")) == [10]
    assert work_off(agenda(run, every=2)) == [20, 40, 50]
    assert work_off(agenda(run)) == []
    assert work_off(agenda(run, every=1)) == [30]
    assert work_off(agenda(run, per_example=True)) == [50]
    assert [row["step"] for row in read_csv(ledger(run).table)] == ["10", "20", "30", "40", "50"]


def test_retention_does_not_shift_which_are_every_kth(run):
    assert work_off(agenda(run, every=2)) == [20, 40, 50]
    shutil.rmtree(run.checkpoint(10))
    save(run, 60, 70, 80)
    assert work_off(agenda(run, every=2)) == [60, 80]


def test_a_step_that_comes_again_with_other_weights_is_scored_again(run):
    work_off(agenda(run, every=1))
    checkpoints.set_aside(run, [30, 40, 50], "after-step-20")
    save(run, 30)
    save(run, 40, seed=1)
    assert work_off(agenda(run, every=1)) == [40]
    last = read_csv(ledger(run).table)[-1]
    expected = random_weights(41)["average/model/out/bias"][0]
    assert (last["step"], float(last["loss"])) == ("40", pytest.approx(expected))


def test_a_score_of_abandoned_weights_does_not_come_back(run):
    records = Records(run.path).launch("job.1", steps=(0, 20)).launch("job.2", steps=(20, 50))
    work_off(agenda(run, every=1))
    checkpoints.set_aside(run, [30, 40, 50], "after-step-20")
    records.launch("job.3", steps=(20, 70))
    save(run, 30)  # the same weights as before; 50 is not saved this time
    save(run, 40, 60, 70, seed=1)
    work_off(agenda(run, checkpoint="60"))
    for step in (10, 30, 40, 60):
        shutil.rmtree(run.checkpoint(step))
    records.launch("job.4", steps=(70, 70))
    work_off(agenda(run))
    assert [row["step"] for row in read_csv(ledger(run).table)] == ["10", "20", "30", "60", "70"]


def test_a_file_in_the_place_of_a_listing_is_set_aside(run, tmp_path):
    book = ledger(run)
    book.examples_file(50).parent.mkdir(parents=True)
    book.examples_file(50).write_text("my notes")
    (listing := tmp_path / "listing").write_text("index,loss")
    book.add(
        CheckpointScores(step=50, checksum="a", examples=3, scores={}, per_example=True), listing
    )
    found = {path.read_text() for path in book.folder.path.rglob("step-000000050.csv")}
    assert found == {"my notes", "index,loss"}


def test_a_watcher_waits_for_more_and_leaves_the_last_until_the_run_has_ended(run):
    watcher = agenda(run, watch=True, every=3)
    with Lease(run, "training.1"):
        assert work_off(watcher) == [30]
        assert watcher.advance() == QueueState.WAIT
        save(run, 60, 70)
        assert work_off(watcher) == [60]
    assert work_off(watcher) == [70]
    assert watcher.advance() == QueueState.END


@pytest.mark.parametrize("verified", [False, True])
def test_a_checkpoint_that_is_removed_while_it_is_opened_is_passed_over(run, monkeypatch, verified):
    verify = checkpoints.verify

    def racing(path):
        manifest = verify(path) if verified else None
        if path in (run.checkpoint(20), run.checkpoint(50)):
            shutil.rmtree(path)
        return manifest or verify(path)

    monkeypatch.setattr(checkpoints, "verify", racing)
    assert work_off(agenda(run)) == [40]
    assert work_off(agenda(run, every=1)) == [10, 30]
    assert work_off(agenda(run, checkpoint="20")) == []


def test_an_open_checkpoint_can_be_read_after_its_removal(run):
    latest = agenda(run)
    latest.advance()
    shutil.rmtree(run.checkpoints)
    assert latest.checkpoint.read("model/out/bias") == random_weights(50)["average/model/out/bias"]


def test_a_damaged_checkpoint_is_reported_and_left_where_it_is(run, capsys, caplog):
    (run.checkpoint(50) / TENSORS).write_bytes(b"?")
    assert work_off(agenda(run, every=1)) == [10, 20, 30, 40]
    assert "warning: step 50 is skipped" in capsys.readouterr().out
    assert work_off(agenda(run)) == [] and "step 40" in capsys.readouterr().out
    assert "is cut short or overwritten, so it is skipped" in caplog.text
    with pytest.raises(UsageError, match="does not match its checksum"):
        work_off(agenda(run, checkpoint="50"))


def test_scores_on_other_data_are_refused_until_a_reset_sets_the_old_ones_aside(run):
    work_off(agenda(run))
    own, book = describe_data(load(run.config).config, "validation"), ledger(run)
    other = describe_data(load(run.config, ["paths.data=/other"]).config, "validation")
    with pytest.raises(UsageError, match=r'paths.data: was .*, now "/other"'):
        book.expect(other)
    with pytest.raises(UsageError, match="examples: was 3, now 4"):
        book.expect(own | {"examples": 4})
    table = book.table.read_text()
    assert (set_aside(book.folder) / "scores.csv").read_text() == table
    assert work_off(agenda(run)) == [50]


def test_other_data_gets_a_folder_of_its_own(run):
    def folder(*arguments):
        said = (
            CliRunner()
            .invoke(make_app(), ["evaluate", str(run.path), "--dry-run", *arguments])
            .stdout
        )
        words = shlex.split(said)
        return RunFolder.at(words[words.index("--run-dir") + 1]).path.name

    assert folder() == folder("validate.batch_size=5") == "validation"
    assert folder("--split", "test") == "test"
    overrides = ("paths.data=a", "paths.data=b", "params.noise=1", "validate.examples=5")
    assert len({"validation", *map(folder, overrides)}) == 5
    assert not run.evaluations.exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("evaluate --checkpoint 15", "one of the steps 10, 20, 30, 40, 50"),
        ("evaluate --checkpoint best --all", "cannot go with --all"),
        ("evaluate --name ../checkpoints", "--name: '../checkpoints' is no name"),
        ("predict --split ../x", "--split: '../x' is no name"),
        ("export --format keras --out model", "must end in .keras"),
    ],
)
def test_bad_usage_is_refused_before_anything_is_written(run, arguments, message):
    before = sorted(run.path.rglob("*"))
    error = CliRunner().invoke(make_app(), [*arguments.split(), str(run.path)]).exception
    assert isinstance(error, UsageError)
    assert message in str(error)
    assert sorted(run.path.rglob("*")) == before
