"""A run folder in which something is damaged or foreign, as its user meets it."""

import shutil

import pytest

from tests.rigs.product import Run, ringleader, write_config

SETTINGS = {
    "train": {"batch_size": 16, "length": 8},
    "log": {"every": 2},
    "validate": {"every": 4},
    "description": "red\x1b[31m \x1b]0;title\a\x9b2Jtext",
}


@pytest.fixture(scope="module")
def whole(tmp_path_factory, numpy_ranks):
    root = tmp_path_factory.mktemp("whole")
    config = write_config(root, **SETTINGS)
    ringleader("run", config, "--run-dir", root / "run", env=numpy_ranks).expect(0)
    return root / "run"


@pytest.fixture
def run(whole, tmp_path):
    return Run(shutil.copytree(whole, tmp_path / "run"))


def test_damaged_records_and_strays_block_nothing_and_nothing_is_lost(run, numpy_ranks):
    theirs = {
        "run.json": b"\0" * 99,
        "config.yaml": b"name: [\0",
        "lease": b"the flat's",
        "metrics/validation.csv": b"my notes\n",
        "checkpoints/step-000000099": b"a file",
    }
    strays = {"metrics/notes.csv": b"who,what\nme,\xff\n", "checkpoints/step-0000000008": b""}
    for name, content in (theirs | strays).items():
        (run.path / name).write_bytes(content)
    for path in (*run.path.glob("jobs/*.*.*.json"), *run.path.glob("logs/launches/*/*.json")):
        path.write_bytes(b"")

    status = run.status()
    assert (status["step"], status["metrics"]["train"]["step"]) == (8, 8)
    assert all(name in str(status["warnings"]) for name in ("run.json", "config.yaml", "0099"))
    ringleader("report", run, "--out", run.path.parent).expect(0)
    changed = ringleader("resume", run, "train.batch_size=8", env=numpy_ranks).expect(2)
    assert "train.batch_size: was 16, now 8" in changed.stderr

    said = ringleader("resume", run, "train.length=12", env=numpy_ranks).expect(0).stdout
    assert "resuming from step 8" in said and "the example counts are unchecked" in said
    assert [row["step"] for row in run.rows("train")] == [2, 4, 6, 8, 10, 12]
    assert (run.status()["state"], run.status()["warnings"]) == ("finished", [])
    kept = {path.read_bytes() for path in run.path.glob("set-aside/*/*") if path.is_file()}
    assert kept == set(theirs.values())
    assert all((run.path / name).read_bytes() == content for name, content in strays.items())


def test_no_run_hides_another_and_no_escape_reaches_the_terminal(run):
    for name in ("emptied", "newer"):
        shutil.copytree(run.path, run.path.with_name(f"{name}\x1b[2J"))
    for path in run.path.parent.glob("emptied*/**/*.*"):
        if path.is_file():
            path.write_bytes(b"")
    next(run.path.parent.glob("newer*/run.json")).write_text('{"format": 2}')
    listed = ringleader("runs", run.path.parent).expect(0)
    assert "red text" in listed.stdout and "emptied" in listed.stdout
    assert "newer is left out" in listed.stderr
    shown = ringleader("status", run).expect(0)
    assert all(map(str.isprintable, (listed.output + shown.output).split("\n")))


@pytest.mark.parametrize("damage", ["emptied", "one bit"])
def test_with_every_checkpoint_damaged_nothing_starts_over(run, numpy_ranks, damage):
    for path in run.path.glob("checkpoints/*/state.safetensors"):
        content = path.read_bytes()
        path.write_bytes(b"" if damage == "emptied" else content[:-1] + bytes([content[-1] ^ 1]))
    for overrides in ([], ["train.length=12"]):
        refusal = ringleader("resume", run, *overrides, env=numpy_ranks).expect(2)
        assert "every checkpoint of this run is damaged" in refusal.stderr
    assert "every checkpoint" in run.status()["failure"]["cause"]
    assert run.steps() == [4, 8] and run.logged_step() == 8
    if damage == "emptied":
        (run.path / "checkpoints").rename(run.path / "broken")
        assert "so it starts over" in ringleader("resume", run, env=numpy_ranks).expect(0).stdout
        assert len(list(run.path.glob("set-aside/*/metrics/train.csv"))) == 1


@pytest.mark.parametrize(
    "words",
    [
        ["status", "x" * 300],
        ["run", "quickstart", "--run-dir", "x" * 300],
        ["run", "quickstart", "params" + ".a" * 2000 + "=1"],
        ["resume", "run", "--from", "9" * 5000],
        ["report", "run", "--out", "loop"],
    ],
    ids=["long path", "long run folder", "deep key", "long number", "loop of links"],
)
def test_odd_input_is_refused_in_a_line(run, words):
    (run.path.parent / "loop").symlink_to("loop")
    said = ringleader(*words, cwd=run.path.parent).expect(2).stderr
    assert said.startswith("error: ") and said.count("\n") == 1


def test_a_working_directory_that_is_not_utf_8_is_refused_and_left_empty(tmp_path):
    (directory := tmp_path / "caf\udce9").mkdir()
    assert "is not UTF-8" in ringleader("run", "quickstart", cwd=directory).expect(2).stderr
    assert list(directory.iterdir()) == []
