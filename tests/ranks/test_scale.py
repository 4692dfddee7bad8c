"""`ringleader scale` with real ranks, on a task whose step takes a known least time."""

import csv
import json
import signal

from PIL import Image

from tests.rigs.product import finish, ringleader, start, until, write_config


def test_a_study_is_interrupted_continued_and_written_out(tmp_path):
    config, out = (
        write_config(tmp_path, "tasks.py:Noisy", train={"batch_size": 8}),
        tmp_path / "out",
    )
    command = ["scale", config, "--ranks", "1,2", "--repeats", 1, "--warmup", 2, "--out", out]
    process = start(*command, "--steps", 5, env={"PACE": "0.05"})
    until(lambda: list(out.glob("jobs/ranks-0002*/logs/rank-1.log")), "the second job", process)
    process.send_signal(signal.SIGINT)
    finish(process).expect(130)
    (first,) = out.glob("jobs/*/measurement.json")
    before = first.read_bytes()

    assert "--steps: was 5, now 6" in ringleader(*command, "--steps", 6).expect(2).stderr
    shown = ringleader(*command, "--steps", 5, env={"PACE": "0.05"}).expect(0)
    assert first.read_bytes() == before and "1 measured, 1 to do" in shown.stderr
    found = json.loads((out / "scaling.json").read_text())
    one, two = found["points"]
    assert [(p["ranks"], p["batch_size"]) for p in (one, two)] == [(1, 8), (2, 16)]
    assert one["threads"] == two["threads"]
    for point in (one, two):
        assert point["step_ms"] >= point["compute_ms"] >= 50  # the task sleeps that long
    assert {row["bytes"] for row in found["all_reduce"]} >= {4, 1 << 20}
    assert found["projection"]["points"][-1]["ranks"] == 1024 and "projection" in shown.stdout
    rows = list(csv.DictReader((out / "scaling.csv").read_text().splitlines()))
    assert [float(row["efficiency"]) for row in rows] == [1, two["efficiency"]]
    assert Image.open(out / "scaling.png").width > 500
    assert (out / "scaling.pdf").read_bytes().startswith(b"%PDF")
    assert not list(out.rglob("checkpoints"))
