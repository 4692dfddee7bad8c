from tests.rigs.product import Run, ringleader


def test_the_quickstart_reaches_its_accuracy(tmp_path, record_property):
    run = Run(tmp_path / "run")
    ringleader("run", "quickstart", "-n", 2, "--run-dir", run).expect(0)
    record_property("test", run.rows("test")[-1])
    assert run.status()["metrics"]["test"]["accuracy"] >= 0.88
