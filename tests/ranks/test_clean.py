"""A real run goes on after `clean` as its untouched copy does."""

import shutil

from tests.rigs.product import Run, ringleader, write_config


def test_a_cleaned_run_reports_and_continues_to_the_same_weights(tmp_path, numpy_ranks):
    def do(*arguments):
        return ringleader(*arguments, cwd=tmp_path, env=numpy_ranks).expect(0)

    train = {"batch_size": 16, "length": 12, "optimizer": {"name": "sgd", "lr": 0.05}}
    config = write_config(tmp_path, train=train, validate={"every": 2})
    run, twin = Run(tmp_path / "runs" / "a"), Run(tmp_path / "twin")
    do("run", config, "-n", 1, "--run-dir", run)
    do("resume", run, "--from", run.steps()[-2])
    shutil.copytree(run, twin)
    assert "removed" in do("clean", run, "--yes").stdout

    best = min(run.rows("validation"), key=lambda row: row["loss"])["step"]
    assert set(run.steps()) == {best, 12} < set(twin.steps())
    assert (twin.path / "set-aside").exists() and not (run.path / "set-aside").exists()
    do("report", run)
    for each in (run, twin):
        do("resume", each, "train.length=16")
    assert run.manifest()["weights_sha256"] == twin.manifest()["weights_sha256"]
    assert run.rows("validation", ["elapsed"]) == twin.rows("validation", ["elapsed"])
