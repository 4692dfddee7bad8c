"""`ringleader sync`, of real runs. What a tracker holds is compared with the CSV files."""

import json
import logging
import os
import shutil
import sys
from types import SimpleNamespace

import pytest
import typer
from PIL import Image

from ringleader.configs.errors import UsageError, WorkError
from ringleader.launcher.commands.sync import command
from ringleader.launcher.commands.sync.source import Picture
from tests.rigs import trackers
from tests.rigs.product import FIXTURES, Run, finish, ringleader, start, until, write_config

SETTINGS = {
    "train": {"batch_size": 16, "length": "23 steps", "optimizer": {"lr": 0.01}},
    "log": {"every": "2 steps"},
    "validate": {"every": "4 steps"},
    "checkpoint": {"every": "4 steps", "keep_last": 10},
}
PLACES = [trackers.MlflowStore, trackers.WandbOffline, trackers.WandbOnline]
on_mlflow = pytest.mark.parametrize("place", PLACES[:1], indirect=True)
on_both = pytest.mark.parametrize("place", PLACES[:2], indirect=True)


@pytest.fixture(scope="module", autouse=True)
def _isolated(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        trackers.isolate(patch, tmp_path_factory.mktemp("trackers"))
        yield


@pytest.fixture(scope="module")
def stages(tmp_path_factory, numpy_ranks):
    """One run's folder, as it stood after each command."""
    root = tmp_path_factory.mktemp("stages")
    config, run = write_config(root, "faults.py:FaultySmooth", **SETTINGS), root / "run"
    begin = ("run", config, "--run-dir", run, "-n", 1)
    commands = {
        "failed": ((*begin, "resources.max_restarts=0"), {"FAULT": "SIGKILL 0"}, 1),
        "finished": (("resume", run), {}, 0),
        "longer": (("resume", run, "train.length=32"), {}, 0),
        "amended": (("resume", run, "--from", 16, "--amend", "train.optimizer.lr=0.002"), {}, 0),
        "fresh": ((*begin, "--fresh"), {}, 0),
    }
    for name, (arguments, variables, code) in commands.items():
        ringleader(*arguments, env=numpy_ranks | variables).expect(code)
        shutil.copytree(run, root / name)
    return root


@pytest.fixture
def at(stages, tmp_path):
    def put(stage, name="a run"):
        shutil.rmtree(tmp_path / name, ignore_errors=True)
        return Run(shutil.copytree(stages / stage, tmp_path / name))

    return put


@pytest.fixture(params=PLACES)
def place(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    place = request.param(monkeypatch, tmp_path)
    yield place
    place.close()


@pytest.fixture
def sync(place, caplog):
    caplog.set_level(logging.INFO, "ringleader")

    def call(*runs, code=0, watch=False):
        caplog.clear()
        with pytest.raises(typer.Exit) as end:
            command.sync([run.path for run in runs], command.To(place.to), watch)
        said = "\n".join(x.getMessage() for x in caplog.records if x.name == "ringleader")
        assert end.value.exit_code == code, said
        return said

    return call


def points(run):
    return [
        (f"{split}/{name}", int(row["step"]), value)
        for split in ("train", "validation", "test")
        for row in run.rows(split, without=("epoch", "examples", "elapsed"))
        for name, value in row.items()
        if name != "step"
    ]


def assert_same_curves(held, run):
    assert points(run)
    assert sorted(map(repr, held.points)) == sorted(map(repr, points(run)))


def the_run(place, run):
    (held,) = place.runs()
    assert_same_curves(held, run)
    return held


def draw(run, step, colour, text):
    folder = run.path / "pictures" / f"step-{step:09}"
    folder.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", (8, 8), colour).save(folder / "sample.png")
    (folder / "story.txt").write_text(text)
    return [("sample", step, (folder / "sample.png").read_bytes()), ("story", step, text)]


def add_row(run, step):
    table = run.path / "metrics" / "train.csv"
    rest = table.read_text().splitlines()[-1].partition(",")[2]
    with table.open("a") as file:
        file.write(f"{step},{rest}\n")


def contents(run):
    return {path: path.stat().st_mtime_ns for path in (run.path, *run.path.rglob("*"))}


def test_a_run_is_one_curve_through_failure_continuation_and_rollback(place, sync, at):
    sync(run := at("failed"))
    held = the_run(place, run)
    assert (held.name, held.state.lower(), held.outcome["state"]) == ("a run", "failed", "failed")
    assert "SIGKILL" in held.outcome["failure"]
    assert max(step for _, step, _ in held.points) > run.steps()[-1]  # so these are redone

    first = held.id

    sync(run := at("finished"))
    held = the_run(place, run)
    assert (held.id, held.state.lower(), held.outcome["step"]) == (first, "finished", "23")
    assert "failure" not in held.outcome
    assert float(held.outcome["best.value"]) == min(x["loss"] for x in run.rows("validation"))
    assert held.settings["train.optimizer.lr"] == "0.01"

    sync(run := at("longer"))
    longer = the_run(place, run)
    changing = longer.outcome if place.to == "mlflow" else longer.settings
    assert [x for name, x in changing.items() if name.endswith("train.length")] == ["32 steps"]
    assert longer.id == first and "23 steps" not in longer.settings.values()

    run = at("amended")
    assert "rolled back" in sync(run)
    (amendment,) = json.loads(the_run(place, run).outcome["amendments"])
    assert (amendment["step"], amendment["settings"]) == (16, {"train.optimizer.lr": 0.002})


def under_way(run, step, patch):
    """As it stood while it trained."""
    for table in (run.path / "metrics").iterdir():
        header, *rows = table.read_text().splitlines(keepends=True)
        table.write_text(header + "".join(x for x in rows if int(x.partition(",")[0]) <= step))
    status = run.status() | {"state": "running", "step": step}
    patch.setattr(command.control, "status", lambda *_, **__: status)
    return run


@on_both
def test_steps_that_are_being_redone_are_waited_for_unless_amended(place, sync, at, monkeypatch):
    sync(at("finished"))
    (first,) = place.runs()
    with monkeypatch.context() as patch:
        assert "redoes steps up to 23" in sync(under_way(at("longer"), 20, patch))
    (held,) = place.runs()
    assert (held.id, held.outcome["state"]) == (first.id, "running")
    assert sorted(held.points) == sorted(first.points)
    sync(run := at("longer"))
    assert the_run(place, run).id == first.id

    sync(run := under_way(at("amended"), 20, monkeypatch))
    assert the_run(place, run).id != first.id


def test_only_what_is_new_is_sent_and_the_folder_is_only_read(place, sync, at):
    run = at("finished")
    files = draw(run, 8, "red", "<b>é & 字</b>\n---\n*two*")
    before = contents(run)
    assert "sent 19 rows, 1 picture, 1 text" in sync(run)
    first = the_run(place, run)
    assert "up to date" in sync(run)
    assert place.runs() == [first]
    assert contents(run) == before

    shutil.rmtree(run.path / "pictures")  # to save space
    add_row(run, 26)
    files += draw(run, 26, "blue", "more")
    moved = Run(run.path.rename(run.path.with_name("moved")))
    assert "sent 1 row, 1 picture, 1 text" in sync(moved)
    held = the_run(place, moved)
    assert (held.id, held.outcome["path"]) == (first.id, str(moved))
    assert sorted(held.files) == sorted(files)


def test_an_interrupted_sync_leaves_no_doubles(place, sync, at, monkeypatch):
    run = at("finished")
    files = draw(run, 8, "red", "one")
    with monkeypatch.context() as patch:
        patch.setattr(Picture, "is_text", property(_break_at_a_text))
        assert "was not synced: the line is down" in sync(run, code=1)
    broken = the_run(place, run)
    sync(run)
    held = the_run(place, run)
    assert sorted(held.files) == files
    assert (held.id == broken.id) == (place.to == "mlflow")


def _break_at_a_text(picture):
    if picture.path.suffix == ".txt":
        raise ConnectionError("the line is down")


@on_mlflow
@pytest.mark.parametrize(("before", "after"), [("failed", "finished"), ("longer", "amended")])
def test_steps_of_an_interrupted_sync_that_are_redone(place, sync, at, monkeypatch, before, after):
    draw(run := at(before), 10, "red", "cut off")
    with monkeypatch.context() as patch:
        patch.setattr(Picture, "is_text", property(_break_at_a_text))
        sync(run, code=1)
    assert place.runs()[0].files
    sync(run := at(after))
    assert bool(the_run(place, run).files) == (after == "finished")


@pytest.mark.parametrize("place", PLACES[2:], indirect=True)
def test_rows_that_never_reached_the_server_are_noticed(place, sync, at):
    sync(run := at("finished"))
    (stored,) = place.server.runs.values()
    stored |= {
        "history": stored["history"][:5],
        "historyLineCount": 5,
        "state": "crashed",
        "notes": "mine",
    }
    assert "interrupted" in sync(run)
    assert "up to date" in sync(run)
    the_run(place, run)
    kept = [(x["displayName"], x["notes"], x["tags"]) for x in place.server.runs.values()]
    assert kept == [("a run (superseded)", "mine", ["superseded"]), ("a run", "mine", [])]


@pytest.mark.parametrize("place", PLACES[2:], indirect=True)
def test_rows_that_the_user_logged_displace_none(place, sync, at):
    sync(at("finished"))
    (stored,) = place.server.runs.values()
    stored["history"].append(json.dumps({"_step": len(stored["history"]), "bleu": 30}))
    stored["historyLineCount"] += 1
    sync(run := at("longer"))
    the_run(place, run)


@on_mlflow
@pytest.mark.parametrize(
    ("method", "arguments"),
    [
        ("log_text", ("mine", "pictures/sample/notes.txt")),
        ("log_metric", ("test/bleu", 30)),
        ("log_param", ("reviewer", "me")),
        ("log_outputs", ([SimpleNamespace(model_id="m-1", step=0)],)),
    ],
)
def test_a_run_that_holds_more_than_was_sent_is_never_deleted(place, sync, at, method, arguments):
    from mlflow import MlflowClient

    sync(at("longer"))
    getattr(MlflowClient(), method)(old := place.runs()[0].id, *arguments)
    run = at("amended")
    assert f"is kept as run {old}" in sync(run)
    assert "up to date" in sync(run)
    held = {x.name: x for x in place.runs()}
    assert held["a run (superseded)"].id == old
    assert_same_curves(held["a run"], run)


@on_mlflow
def test_a_replaced_run_passes_on_its_name_and_tags(place, sync, at):
    from mlflow import MlflowClient

    draw(run := at("longer"), 8, "red", "ours")
    sync(run)
    for name, value in {"mlflow.runName": "my best", "team": "vision"}.items():
        MlflowClient().set_tag(place.runs()[0].id, name, value)
    run = at("amended")
    assert "replaced" in sync(run)
    held = the_run(place, run)
    assert (held.name, held.outcome["team"]) == ("my best", "vision")


@on_both
def test_fresh_runs_and_copies_that_go_their_own_way_are_other_runs(place, sync, at):
    sync(original := at("longer", "original"))
    copy, fresh = at("amended", "copy"), at("fresh")
    sync(copy, original, fresh)
    assert sync(original, fresh, copy).count("up to date") == 3
    held = {x.outcome["path"]: x for x in place.runs()}
    assert len(place.runs()) == 3
    for run in (original, copy, fresh):
        assert_same_curves(held[str(run)], run)


@on_mlflow
def test_a_copy_from_the_middle_of_an_attempt_does_not_cut_the_curve(place, sync, at):
    run, backup = at("fresh"), at("fresh", "backup")
    record = backup.record()
    record["attempts"][-1]["step"] = 4
    (backup.path / "run.json").write_text(json.dumps(record))
    for table in (backup.path / "metrics").iterdir():
        table.write_text("".join(table.read_text().splitlines(keepends=True)[:2]))
    sync(run, backup)
    assert sync(run, backup).count("up to date") == 2
    held = {x.outcome["path"]: x for x in place.runs()}
    for folder in (run, backup):
        assert_same_curves(held[str(folder)], folder)


@on_mlflow
def test_of_two_runs_that_hosts_made_at_once_one_stays(place, sync, at, monkeypatch):
    sync(run := at("finished"))
    with monkeypatch.context() as patch:
        patch.setattr("mlflow.MlflowClient.search_runs", lambda *_: [])
        sync(run)
    assert len(place.runs()) == 2
    sync(run)
    the_run(place, run)


@on_both
def test_another_destination_gets_all(place, sync, at, monkeypatch):
    sync(run := at("finished"))
    place.close()  # W&B reads its variables once
    monkeypatch.setenv(place.variable, f"{os.environ[place.variable]}-2")
    sync(run)
    the_run(place, run)


@on_both
def test_released_runs_and_each_fit_of_a_script(place, sync, tmp_path):
    task = Run(shutil.copytree(FIXTURES / "format-1", tmp_path / "runs" / "task"))
    released = FIXTURES / "release-0.1.0" / "runs" / "drop-in"
    script = Run(shutil.copytree(released, tmp_path / "runs" / "script"))
    unneeded = shutil.ignore_patterns("jobs", "logs", "lease")
    second = Run(shutil.copytree(released, script.path / "fit-2", ignore=unneeded))
    add_row(second, 1000)
    sync(Run(tmp_path / "runs"))
    held = {x.name: x for x in place.runs()}
    assert len(held) == 3
    for name, run in {"task": task, "script": script, "script fit 2": second}.items():
        assert_same_curves(held[name], run)
    assert "train.optimizer.lr" not in held["script"].settings


def test_odd_names_and_values(place, sync, at):
    run = at("finished")
    names = ["top@5", "top#5", "../a", "é" * 300]
    header = ",".join(["step", "epoch", "examples", "elapsed", *names])
    (run.path / "metrics" / "test.csv").write_text(f"{header}\n24,1,1,1,0.5,0.25,nan,-2\n")
    config = run.path / "config.yaml"
    config.write_text(config.read_text().replace("params: {}", f"params: {{a(1): {'x' * 7000}}}"))
    draw(run, 4, "red", "")
    (picture := next(run.path.glob("pictures/*/*.png"))).rename(picture.with_name("a#b.png"))
    said = sync(run)
    (held,) = place.runs()
    found = {name: repr(value) for name, _, value in held.points if name.startswith("test")}
    assert sorted(found.values()) == ["-2.0", "0.25", "0.5", "nan"]
    (long,) = [value for name, value in held.settings.items() if name.startswith("params.a")]
    if place.to == "mlflow":
        assert all(f"so it is {name} there" in said for name in found)
        assert min(held.files)[0].startswith("a_b-")  # its server refuses the other in a path
        assert long == "x" * 5997 + "..."
    else:
        assert (set(found), long) == ({f"test/{name}" for name in names}, "x" * 7000)
    assert "up to date" in sync(run)


@on_both
def test_watch_follows_a_live_run_and_keeps_a_second_sync_off(
    place, sync, tmp_path, numpy_ranks, monkeypatch
):
    hold, run = tmp_path / "hold", Run(tmp_path / "live")
    hold.touch()
    settings = SETTINGS | {"log": {"every": 2, "pictures": 12}}
    config = write_config(tmp_path, "faults.py:Pausing", **settings)
    job = start("run", config, "--run-dir", run, "-n", 1, env=numpy_ranks | {"HOLD": str(hold)})

    def between_rounds(_):
        assert "another `ringleader sync` is sending it" in sync(run, code=1)
        if place.to == "mlflow":
            assert the_run(place, run).state == "RUNNING"
        hold.unlink()
        finish(job).expect(0)

    try:
        until(lambda: run.logged_step() == 12 and len(run.rows("validation")) == 2, "step 12", job)
        monkeypatch.setattr(command, "time", SimpleNamespace(sleep=between_rounds))
        assert "replaced" not in sync(run, watch=True)
    finally:
        hold.unlink(missing_ok=True)
    assert the_run(place, run).outcome["state"] == "finished"


@on_mlflow
def test_one_damaged_run_holds_up_no_other(place, sync, at):
    damaged, run = at("fresh", "damaged"), at("finished")
    (damaged.path / "run.json").write_text('{"format": 99}')
    assert "damaged was not synced" in sync(damaged, run, code=1)
    the_run(place, run)


@on_mlflow
def test_refusals(place, sync, at, tmp_path, monkeypatch):
    run = at("finished")
    with pytest.raises(UsageError, match="nothing does not exist"):
        sync(run, Run(tmp_path / "nothing"))
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "http://me:secret@127.0.0.1:9")
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    with pytest.raises(WorkError, match=r"cannot use mlflow: .* http://127\.0\.0\.1"):
        sync(run)
    monkeypatch.setitem(sys.modules, "mlflow", None)
    monkeypatch.delitem(sys.modules, "ringleader.launcher.commands.sync.to_mlflow")
    with pytest.raises(UsageError, match=r"needs the `mlflow` extra .*\.\[mlflow\]"):
        sync(run)
