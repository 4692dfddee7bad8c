"""`ringleader clean` and jobs on the real test cluster."""

from tests.rigs.slurm_jobs import Login, log


def test_a_queued_run_is_left_alone_and_an_ended_one_keeps_the_code_it_resumes(cluster, tmp_path):
    login = Login(cluster, tmp_path / "home", task="script")
    run, script = login.run("program"), login.home / "train.py"
    submit = ("submit", "config.yaml", "--run-dir", run, "--sbatch-arg=--hold", "--", "python")
    for word in ("old", "new"):
        script.write_text(f"open('result', 'w').write('{word}')")
        login.ringleader(*submit, "train.py").expect(0)
        snapshots = sorted(run.path.glob("code/2*"))
        assert "running or queued" in login.ringleader("clean", run, "--yes").expect(2).stderr
        assert all(path.exists() for path in snapshots)
        login.ringleader("stop", run).expect(0)
    script.unlink()
    assert "an old snapshot" in login.ringleader("clean", run, "--yes").expect(0).stdout
    assert [path.exists() for path in snapshots] == [False, True]
    login.ringleader("resume", run).expect(0)
    login.slurm("scontrol", "release", job := login.status(run)["job_id"])
    assert login.wait(job) == "COMPLETED", log(run)
    assert (login.home / "result").read_text() == "new"
