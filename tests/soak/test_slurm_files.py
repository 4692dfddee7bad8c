"""What a job asks of the shared file system while it trains, as strace sees it."""

import re
import shutil
from pathlib import Path

import pytest

from tests.rigs.slurm_jobs import NOISY, Login, log
from tests.slurm.conftest import cluster

__all__ = ["cluster"]


def touched_while_training(login, ranks_per_node):
    """By rank: the run's files that the rank or its guard used between two rows of train.csv."""
    run = login.run(f"on-{ranks_per_node}")
    calls = "trace=%file,write,pwrite64,getdents64,fsync"
    trace = f'set -- strace -f -y -ttt --seccomp-bpf -e {calls} -o "$run.$SLURM_PROCID" "$@"'
    site = login.write("site.yaml", {"hooks": {"rank": [trace.replace("$run", str(run))]}})
    settings = ("train.length=60", "validate.every=null", "log.every=10")
    size = ("--nodes", 2, "--ranks-per-node", ranks_per_node)
    job = login.sbatch(run, *settings, *size, "--site", site, env={"PACE": "0.05"})
    assert login.wait(job) == "COMPLETED", log(run)

    pattern = re.compile(rf"^\d+ +([\d.]+) (\w+)\(.*?{re.escape(str(run))}/([^\">]*)", re.MULTILINE)
    by_rank = [
        [
            (float(at), call, path)
            for at, call, path in pattern.findall(Path(f"{run}.{n}").read_text())
        ]
        for n in range(2 * ranks_per_node)
    ]
    rows = [at for at, call, path in by_rank[0] if (call, path) == ("write", "metrics/train.csv")]
    return [{path for at, _, path in calls if rows[-5] < at < rows[-2]} for calls in by_rank]


@pytest.mark.skipif(shutil.which("strace") is None, reason="needs strace")
def test_the_files_touched_in_a_step_do_not_grow_with_the_ranks(cluster, tmp_path):
    login = Login(cluster, tmp_path / "home", **NOISY)
    two, four = (touched_while_training(login, count) for count in (1, 2))
    print(two, four)
    assert "metrics/train.csv" in two[0]
    by_the_clock = {"lease", ".run.json.partial"}  # every 2 and 10 seconds, whatever the steps
    assert len(four[0] - by_the_clock) <= len(two[0] - by_the_clock)
    assert two[1:] + four[1:] == [set()] * 4
