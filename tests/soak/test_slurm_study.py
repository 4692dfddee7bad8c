"""A scaling study on three node counts, and the page that a computing centre gets of it."""

import json
import re

from tests.rigs.slurm_jobs import Login
from tests.slurm.conftest import new_cluster
from tests.unit.launcher.test_report import Page


def test_the_report_agrees_with_slurm(tmp_path_factory, tmp_path):
    study = ("scale", "config.yaml", "--ranks=1,2,3", "--repeats=1", "--steps=15", "--warmup=3")
    study += ("--efficiency=0.75", "--submit", "--wait", "--out=study")
    with new_cluster(tmp_path_factory, 3) as cluster:
        login = Login(cluster, tmp_path, task="tasks.py:Noisy", train={"batch_size": 2})
        login.env |= {"PACE": "0.15", "CUDA_VISIBLE_DEVICES": ""}
        ids = re.findall(r"submitted job (\d+)", login.ringleader(*study).expect(0).stdout)
        login.finish(*ids)
        nodes, used = ([login.field(job, x) for job in ids] for x in ("numnodes", "timeused"))
    page = Page(tmp_path / "study", out=tmp_path / "report.html")
    assert page.rows[0] == ["At least three node counts", "yes", "Measured on 1, 2 and 3 nodes."]
    assert page.rows[2][:2] == ["Run as Slurm batch jobs", "yes"]
    assert "Parallel efficiency of 75% or more" in page.text and "tensorflow" in page.text
    assert (tmp_path / "study/jobs/ranks-0003-repeat-1/job.sbatch").read_text() in page.text
    jobs = json.loads((tmp_path / "study" / "scaling.json").read_text())["jobs"]
    for job, number, count, elapsed in zip(jobs, ids, nodes, used, strict=True):
        assert [count, count, "1", number] in [row[:4] for row in page.rows]
        minutes, seconds = map(int, elapsed.split(":"))
        assert 15 * 0.15 <= job["timed_seconds"] < job["wall_seconds"] <= 60 * minutes + seconds + 1
