"""`ringleader scale -- python train.py` with real ranks."""

import json

from tests.rigs.product import ringleader
from tests.rigs.studied_script import BRIEF, RESULTS, make_project, results_in, study_in


def test_a_script_is_timed_across_its_epochs_and_its_results_are_left_alone(tmp_path):
    project = make_project(tmp_path)
    (project / "job.sh").write_text("python train.py\necho scored > results/scores\n")
    command = ("scale", "--ranks", "1,2", *BRIEF, "--mode", "strong", "--", "bash", "job.sh")
    told = ringleader(*command, cwd=project).expect(0).stderr
    assert told.index("written or deleted in every job") < told.index("job 1 of 2")
    refused = ringleader("resume", "study/jobs/ranks-0001-repeat-1", cwd=project).expect(2)
    assert "is a job of a scaling study" in refused.stderr

    assert results_in(project) == RESULTS
    assert not list(project.rglob("checkpoints"))
    found = study_in(project)
    assert [(p["ranks"], p["batch_size"]) for p in found["points"]] == [(1, 8), (2, 16)]
    summary = " ".join(found["summary"])
    assert found["mode"] == "weak" and "--mode strong had no effect" in summary
    assert "time to the steps: Own." in summary
    for point in found["points"]:
        assert point["step_ms"] >= 50  # the step sleeps that long
        assert point["compute_ms"] is point["allreduce_ms"] is point["gpu_hours_per_run"] is None
    one, two = (json.loads(x.read_text()) for x in sorted(project.rglob("measurement.json")))
    assert (one["steps"], one["examples"], two["examples"], two["parameters"]) == (6, 36, 36, 4)
    assert one["threads"] == two["threads"]

    assert "2 measured, 0 to do" in ringleader(*command, cwd=project).expect(0).stderr
    with (project / "train.py").open("a") as script:
        script.write("changed = True\n")
    assert "the checksum of train.py: was" in ringleader(*command, cwd=project).expect(2).stderr
