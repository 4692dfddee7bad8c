"""Every command of docs/tutorial.md, typed into one shell on the test cluster's login node."""

import os
import re
from pathlib import Path

import pytest

from tests.rigs.product import CHECKOUT, RINGLEADER, Run, finish, start


def test_the_tutorial_leads_from_init_to_a_two_node_job_and_its_report(cluster, tmp_path):
    page = (CHECKOUT / "docs" / "tutorial.md").read_text("utf-8")
    blocks = re.findall(r"^```sh\n(.*?)^```", page, re.MULTILINE | re.DOTALL)
    env = dict(cluster.env)
    env["PATH"] = f"{Path(RINGLEADER).parent}:{env.get('PATH', os.environ['PATH'])}"
    project, said = tmp_path / "my-model", ""
    for block in blocks:
        here = project if project.exists() else tmp_path
        shell = start("-ec", block, program="bash", cwd=here, env=env, prefix=cluster.prefix)
        said += finish(shell).expect(0).stdout
    assert "#SBATCH --nodes=2" in said and "resuming from step 1563" in said

    local = map(Run, project.glob("runs/my-model-*"))
    other_rate, first = sorted(local, key=lambda run: run.steps()[-1])
    assert (other_rate.steps()[-1], first.steps()[-1]) == (1563, 3125)  # 20,000 / 128 an epoch
    assert first.rows("test")[0]["accuracy"] > 0.95
    queued = Run(project / "runs" / "two-nodes")
    assert set(queued.record()["attempts"][0]["hosts"]) == {"node1", "node2"}
    curves = [[row["loss"] for row in run.rows("validation")[:10]] for run in (queued, first)]
    assert len(curves[0]) == 10 and curves[0] == pytest.approx(curves[1], rel=0.02)

    report = (project / "report.html").read_text("utf-8")
    assert all(run.path.name in report for run in (first, other_rate, queued))
