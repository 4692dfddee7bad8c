"""Reading a sweep's last table, and points that tell what they were given."""

import json
import re
import sys
from itertools import combinations

from ringleader.cluster.placement import RankResources
from tests.rigs.product import RINGLEADER, Run
from tests.rigs.slurm_jobs import Login

CORES = len(RankResources.read().cores)

# It ends only once so many ranks have begun, which shows that they run at once.
_NOTE = """
import json, os, socket, sys, time
gpus = os.environ.get("CUDA_VISIBLE_DEVICES", "")
own = [os.environ["RINGLEADER_RUN_DIR"], socket.gethostname(), [*os.sched_getaffinity(0)], gpus]
with open("given", "a") as file:
    file.write(json.dumps(own) + "\\n")
print("hello")
deadline = time.monotonic() + 120
while len(open("given").readlines()) < int(sys.argv[1]):
    assert time.monotonic() < deadline, "the others never began"
    time.sleep(0.05)
"""


def meeting(ranks):
    """The settings of a command whose ranks note their share in the file `given`."""
    return {"task": "script", "command": [sys.executable, "-c", _NOTE, str(ranks)]}


def given(folder):
    """For each point, in the order of their starts: its CPUs and its GPUs, as (host, number)."""
    shares = {}
    for run, host, cpus, gpus in map(json.loads, (folder / "given").read_text().splitlines()):
        share = shares.setdefault(run, {"cpus": set(), "gpus": set()})
        share["cpus"] |= {(host, cpu) for cpu in cpus}
        share["gpus"] |= {(host, gpu) for gpu in gpus.split(",") if gpu}
    return list(shares.values())


def are_apart(shares):
    return all(a[x].isdisjoint(b[x]) for a, b in combinations(shares, 2) for x in ("cpus", "gpus"))


def assert_divided(cluster, home, allocation, parallel, ranks, gpus, options=()):
    """So many points run at once, with nothing in common, under salloc with these words."""
    login = Login(cluster, home, **meeting(parallel * ranks))
    sweep = ("sweep", "config.yaml", "seed=int(1,99)", "--random", parallel)
    salloc = ("salloc", *allocation.split(), RINGLEADER)
    login.slurm(*salloc, *sweep, "--max-parallel", parallel, *options, env=cluster.node_view)
    shares = given(home)
    assert are_apart(shares), shares
    assert [len(share["gpus"]) for share in shares] == [gpus] * parallel


def table(said, folder):
    """By the last swept value, in the table's order: the point's state and its run."""
    rows = re.findall(r"^(runs/\S+) +(not \w+|\w+) .*=(\S+)$", said, re.MULTILINE)
    return {float(value): (state, Run(folder / path)) for path, state, value in rows}
