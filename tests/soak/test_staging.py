"""resources.stage on two nodes, each with a disk of its own. strace says who read what."""

import gzip
import re
import subprocess
import time
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.rigs.hosts import SCRATCH
from tests.rigs.other_schedulers import OtherJobs
from tests.rigs.product import NUMPY_RANKS, Run, finish, ringleader, until, write_config
from tests.rigs.slow_staging import held_back
from tests.rigs.slurm_jobs import NOISY, Login, log
from tests.slurm.conftest import cluster

__all__ = ["cluster"]

FASHION = Path("/usr/share/datasets/fashion-mnist")
NODES = ("node1", "node2")
FOUR_RANKS = ("--nodes", 2, "--ranks-per-node", 2)
STAGE = "resources.stage=[data]"
needs_fashion = pytest.mark.skipif(not FASHION.exists(), reason="needs dataset-fashion-mnist")


def left_on_the_nodes(cluster):
    find = ("find", SCRATCH, "-maxdepth", "1", "-name", "ringleader-*")
    return [x for node in NODES for x in cluster.admin(*find, node=node).split()]


def rank_log(run, rank):
    path = run.path / "logs" / f"rank-{rank}.log"
    return path.read_text() if path.exists() else ""


def fashion_as_images(folder, count=120):
    def read(name, skip):
        return np.frombuffer(gzip.decompress((FASHION / name).read_bytes())[skip:], np.uint8)

    images = read("t10k-images-idx3-ubyte.gz", 16).reshape(-1, 28, 28)
    for number, label in enumerate(read("t10k-labels-idx1-ubyte.gz", 8)[:count]):
        path = folder / ("train" if number < 80 else "test") / str(label % 2) / f"{number}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(images[number]).save(path)
    return folder


def traced(login, name, source, *settings):
    """The weights' hash, and for each node how often it opened each of the shared files."""
    run = login.run(name)
    trace = f'set -- strace -f -y --seccomp-bpf -e trace=open,openat -o "{run}.$SLURM_PROCID" "$@"'
    site = login.write("site.yaml", {"hooks": {"rank": [trace]}})
    job = login.sbatch(run, f"paths.data={source}", *settings, *FOUR_RANKS, "--site", site)
    assert login.wait(job) == "COMPLETED", log(run)
    opens = {node: Counter() for node in NODES}
    for rank, host in enumerate(run.record()["attempts"][0]["hosts"]):
        found = re.findall(r"(?m)= \d+<(/.*)>$", Path(f"{run}.{rank}").read_text())
        opens[host].update(x for x in map(Path, found) if x.is_relative_to(source) and x.is_file())
    print(name, {node: (len(x), x.total()) for node, x in opens.items()})
    return run.manifest()["weights_sha256"], opens


def once_on_each_node(source):
    files = [x for x in (source, *source.rglob("*")) if x.is_file()]
    return {node: Counter(files) for node in NODES}


@needs_fashion
def test_each_node_reads_fashion_mnist_once_and_trains_the_same_weights(cluster, tmp_path):
    settings = {"train": {"length": 10}, "validate": {"every": None}, "test": {"splits": []}}
    login = Login(cluster, tmp_path / "home", extends="quickstart", **settings)
    plain, _ = traced(login, "plain", FASHION)
    assert traced(login, "staged", FASHION, STAGE) == (plain, once_on_each_node(FASHION))
    assert left_on_the_nodes(cluster) == []


IMAGES = {
    "task": "classify",
    "params": {"dataset": "images", "size": 28},
    "train": {"batch_size": 16, "length": "2 epochs"},
    "validate": {"every": None},
}


@needs_fashion
def test_each_node_reads_each_image_or_their_tar_once(cluster, tmp_path):
    login = Login(cluster, tmp_path / "home", **IMAGES)
    folder = fashion_as_images(login.home / "images")
    subprocess.run(["tar", "czf", "images.tar.gz", "images"], cwd=login.home, check=True)
    plain, opens = traced(login, "plain", folder)
    assert sum(x.total() for x in opens.values()) >= 2 * 80
    for name, source in (("folder", folder), ("tar", login.home / "images.tar.gz")):
        assert traced(login, name, source, STAGE) == (plain, once_on_each_node(source))
    assert left_on_the_nodes(cluster) == []


@needs_fashion
def test_resumes_names_and_scores_do_not_depend_on_staging(tmp_path):
    def run(*words):
        return ringleader(*words, cwd=tmp_path, env={"LOCAL_SCRATCH": str(disk)}).expect(0)

    (disk := tmp_path / "disk").mkdir()
    folder = fashion_as_images(tmp_path / "images")
    subprocess.run(["tar", "cf", "images.tar", "images"], cwd=tmp_path, check=True)
    sound = (spoilt := min(folder.glob("train/1/*"))).read_bytes()
    spoilt.write_bytes(sound[:20])
    config = write_config(
        tmp_path, paths={"data": "images"}, tolerate={"bad_examples": 1}, **IMAGES
    )
    run("run", config, "-n", 1, "--run-dir", "plain", "train.length=15")
    run("run", config, "-n", 1, "--run-dir", "mixed", "train.length=5", STAGE)
    run("resume", "mixed", "train.length=10", "resources.stage=[]")
    assert "copying 120 files" in run("resume", "mixed", "train.length=15", STAGE).stdout
    plain, mixed = Run(tmp_path / "plain"), Run(tmp_path / "mixed")
    assert plain.manifest()["weights_sha256"] == mixed.manifest()["weights_sha256"]

    for name in ("plain", "mixed"):
        told = run("predict", name, "--split", "test", "-n", 1, "--out", f"{name}/out").stdout
        assert ("copying 120 files" in told) == (name == "mixed")
    for name in ("out/predictions.csv", "tolerated.csv"):
        text = (plain.path / name).read_text()
        assert re.search(r',"?images/t', text) and text == (mixed.path / name).read_text()
    scores = run("evaluate", "plain", "--split", "test", "-n", 1, "paths.data=images.tar").stdout
    assert "unpacking" in scores and f"loss {plain.rows('test')[-1]['loss']:.6g}" in scores
    run("export", "plain", "paths.data=images.tar", "--out", "exported")
    assert "80" in run("check", config, "paths.data=images.tar").stdout
    assert list(disk.iterdir()) == []


@pytest.fixture
def login(cluster, tmp_path):
    login = Login(cluster, tmp_path / "home", paths={"data": "data"}, **NOISY)
    (login.home / "data").mkdir()
    (login.home / "data" / "file").write_text("some data")
    yield login
    cluster.drain_jobs()
    assert left_on_the_nodes(cluster) == []


def test_a_slow_node_trips_no_watchdog_and_its_time_is_start_up(login):
    run, gate = login.run("slow"), login.home / "gate"
    limits = ("watchdog.timeout=6 s", "watchdog.startup_timeout=6 s")
    job = login.sbatch(run, STAGE, *limits, *FOUR_RANKS, env=held_back(gate, "node2"))
    until(lambda: "so far" in rank_log(run, 2), "progress")
    time.sleep(5)
    gate.unlink()
    assert login.wait(job) == "COMPLETED", log(run)
    assert not list(run.path.glob("failures/*"))
    seconds = login.status(run)["seconds"]
    assert seconds["start-up"] > 15 and seconds["recovery"] == 0


def test_a_copy_that_stands_still_is_a_hang_of_its_own_rank(login):
    run, slow = login.run("stuck"), held_back(login.home / "gate", "node2", moves=False)
    limits = ("watchdog.timeout=5 s", "watchdog.startup_timeout=5 s", "resources.max_restarts=0")
    assert login.wait(login.sbatch(run, STAGE, *limits, *FOUR_RANKS, env=slow)) == "FAILED"
    failure = login.status(run)["failure"]
    assert (failure["kind"], failure["rank"]) == ("hang", 2) and "staging" in failure["cause"]


@pytest.mark.parametrize("when", ["copying", "training"])
def test_scancel_leaves_no_copy(login, cluster, when):
    run, gate = login.run("cancelled"), login.home / "gate"
    job = login.sbatch(run, STAGE, *FOUR_RANKS, env=held_back(gate, "node2") | {"PACE": "1"})
    until(lambda: "copying" in rank_log(run, 2) and "done" in rank_log(run, 0), "the copies")
    if when == "training":
        gate.unlink()
        login.until_training(run)
    assert len(left_on_the_nodes(cluster)) == 2
    login.slurm("scancel", job)
    assert login.wait(job) == "CANCELLED"


def test_the_time_warning_ends_a_copy_and_the_run_continues(login):
    run, gate = login.run("warned"), login.home / "gate"
    job = login.sbatch(run, STAGE, *FOUR_RANKS, env=held_back(gate, "node2"))
    until(lambda: "copying" in rank_log(run, 2), "the copy")
    login.slurm("scancel", "--batch", "--signal=USR1", job)
    login.until_requeued(job)
    gate.unlink()
    assert login.wait(job) == "COMPLETED", log(run)
    assert "time limit" in log(run) and run.steps()[-1] == 400


@pytest.mark.parametrize("starter", ["slurm", "ssh"])
def test_both_nodes_keep_their_copy_for_a_restart_and_not_after_the_last_failure(login, starter):
    run, env = login.run("failing"), NUMPY_RANKS | {"FAULT": "SIGKILL 3"}
    settings = (STAGE, "resources.max_restarts=1", "checkpoint.rescue=false")
    if starter == "slurm":
        assert login.wait(login.sbatch(run, *settings, *FOUR_RANKS, env=env)) == "FAILED"
    else:
        words = ("-H", "node1:2,node2:2", "--run-dir", run, f"resources.stage_dir={SCRATCH}")
        finish(login.start("run", "config.yaml", *settings, *words, env=env)).expect(1)
    for text in (rank_log(run, 0), rank_log(run, 2)):
        assert (text.count("copying 1 file"), text.count("still intact")) == (1, 1), text


def test_a_folder_that_the_nodes_share_is_refused(login):
    (shared := login.home / "not local").mkdir()
    run, settings = login.run("shared"), (STAGE, f"resources.stage_dir={shared}")
    assert login.wait(login.sbatch(run, *settings, *FOUR_RANKS, env=NUMPY_RANKS)) == "FAILED"
    assert "node1 and node2 share it" in log(run)
    assert list(shared.iterdir()) == []


def test_an_ordinary_users_write_to_the_copy_is_explained(login):
    command = ["sh", "-c", 'touch "$RINGLEADER_PATH_DATA/new"']
    words = ("task=script", f"command={command}", STAGE, "-n", 1, "--run-dir", login.run("writes"))
    told = login.ringleader("run", "config.yaml", *words, env={"TMPDIR": SCRATCH}).expect(1).stderr
    assert "paths.data is staged, and so read-only" in told


UNSORTED = """
import glob, os
import keras, numpy as np
from PIL import Image
from ringleader.trainer import Data, Output, Task

class Unsorted(Task):
    def build(self):
        layers = [keras.Input((28, 28)), keras.layers.Flatten(), keras.layers.Dense(2)]
        self.model = keras.Sequential(layers)

    def data(self, split):
        if not (top := self.paths["data"] / split).exists():
            return None
        items = [(x, n) for n, c in enumerate(os.listdir(top)) for x in glob.glob(f"{top}/{c}/*")]
        read = lambda i, rng: (np.asarray(Image.open(items[i][0])) / 255, items[i][1])
        return Data.from_index(len(items), read)

    def loss(self, batch, training):
        scores = self.model(batch[0])
        return Output(keras.losses.sparse_categorical_crossentropy(batch[1], scores, True))
"""


@needs_fashion
def test_an_array_of_a_task_that_lists_unsorted_trains_the_unstaged_weights(cluster, tmp_path):
    login = Login(cluster, tmp_path / "home", **IMAGES | {"task": "own.py:Unsorted", "params": {}})
    (login.home / "own.py").write_text(UNSORTED)
    fashion_as_images(login.home / "images")
    subprocess.run(["tar", "cf", "images.tar", "images"], cwd=login.home, check=True)
    plain, nodes = login.run("plain"), ("--nodes", 2, "--ranks-per-node", 1)
    assert login.wait(login.sbatch(plain, "paths.data=images", *nodes)) == "COMPLETED", log(plain)
    grid = ("paths.data=images,images.tar/", STAGE, "--run-dir", "points", "--wait")
    login.ringleader("sweep", "config.yaml", *grid, *nodes).expect(0)
    points = [Run(file.parent) for file in login.home.glob("points/*/run.json")]
    assert all("staging paths.data on node2" in rank_log(point, 1) for point in points)
    assert [x.manifest()["weights_sha256"] for x in points] == [
        plain.manifest()["weights_sha256"]
    ] * 2
    cluster.drain_jobs()
    assert left_on_the_nodes(cluster) == []


def test_a_pbs_jobs_hosts_each_stage_and_divide_its_threads(login):
    jobs, run = OtherJobs(login), login.run("pbs")
    script = 'cat "$RINGLEADER_PATH_DATA/file"; echo " $OMP_NUM_THREADS $TF_NUM_INTRAOP_THREADS"'
    config = login.write(
        "own.yaml", {"task": "script", "command": ["sh", "-c", script], "paths": {"data": "data"}}
    )
    env = jobs.pbs("node1", "node1", "node2", "node2") | {"NCPUS": "999", "OMP_NUM_THREADS": "999"}
    words = (STAGE, f"resources.stage_dir={SCRATCH}", "--run-dir", run)
    jobs.ringleader("run", config, *words, env=env).expect(0)
    assert "copying 1 file" in rank_log(run, 0) and "copying 1 file" in rank_log(run, 2)
    for rank in range(4):
        assert re.search(r"(?m)^some data (\d+) \1$", rank_log(run, rank))
