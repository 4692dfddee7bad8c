"""resources.max_total_time holds for a local command, which has no attempts to count."""

from tests.rigs.product import Run, ringleader


def test_a_command_is_stopped_at_the_total_time_and_not_started_past_it(tmp_path):
    def run(script, *more):
        options = ("-n", 1, "--run-dir", "run", "resources.max_total_time=1 s", *more)
        return ringleader("run", *options, "--", "bash", "-c", script, cwd=tmp_path)

    run("exec sleep 600").expect(130)
    assert Run(tmp_path / "run").status()["stop_reason"] == "resources.max_total_time is used up"
    assert "uses up resources.max_total_time" in run("touch again").expect(2).stderr
    assert not (tmp_path / "again").exists()
    # One that saves when it is told to, and asks to be continued.
    run("trap 'exit 75' TERM; while :; do sleep 0.1; done", "--fresh").expect(130)
    assert len(list((tmp_path / "run" / "jobs").glob("*.launch.json"))) == 1
