"""What a user's own command finds in its variables."""

import json

import pytest

from tests.rigs.product import ringleader, write_config


def printed(home, script, env=None, **settings):
    config = write_config(home, task="script", command=["sh", "-c", script], **settings)
    ringleader("run", config, "-n", 1, "--run-dir", home / "run", cwd=home, env=env).expect(0)
    return (home / "run" / "logs" / "rank-0.log").read_text().splitlines()[-1].split()


@pytest.mark.parametrize(("ncpus", "kept"), [("9999", False), ("64", True)])
def test_pbss_thread_count_for_a_whole_host_gives_way_and_a_users_own_stays(tmp_path, ncpus, kept):
    env = {"NCPUS": ncpus, "OMP_NUM_THREADS": "9999"}
    threads, share = printed(tmp_path, "echo $OMP_NUM_THREADS $TF_NUM_INTRAOP_THREADS", env)
    assert threads == ("9999" if kept else share)


def test_an_unstaged_path_holds_in_any_folder_as_a_staged_one_does(tmp_path):
    (tmp_path / "file").write_text("found\n")
    script = 'cd / && cat "$RINGLEADER_PATH_DATA"'
    assert printed(tmp_path, script, paths={"data": "file"}) == ["found"]


PLACE = """
import json, os, socket, sys, time
from pathlib import Path
from mpi4py import MPI

names = ("RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT")
seen = {name: os.environ.get(name) for name in names}
world, address = MPI.COMM_WORLD, (seen["MASTER_ADDR"], int(seen["MASTER_PORT"]))
with socket.socket() as link:
    if world.rank == 0:
        link.bind(address)
        link.listen()
    world.Barrier()
    if world.rank:
        link.connect(address)
    world.Barrier()
with open(f"seen-{world.rank}", "a") as file:
    print(json.dumps(seen), file=file)
sys.exit(75 if len(Path(f"seen-{world.rank}").read_text().splitlines()) == 1 else 0)
"""


def test_ranks_get_torchruns_variables_and_meet_at_the_port_also_after_a_restart(tmp_path):
    (tmp_path / "place.py").write_text(PLACE)
    ringleader("run", "-n", 2, "--", "python", "place.py", cwd=tmp_path).expect(0)
    for rank in ("0", "1"):
        starts = [json.loads(x) for x in (tmp_path / f"seen-{rank}").read_text().splitlines()]
        assert [list(seen.values())[:4] for seen in starts] == [[rank, rank, "2", "2"]] * 2
