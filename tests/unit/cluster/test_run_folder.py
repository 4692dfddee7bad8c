import json
import os
import shutil
import subprocess
import sys
import threading
import time

import pytest

from ringleader.cluster.run import checkpoints, lease
from ringleader.cluster.run.folder import RunFolder
from ringleader.cluster.run.json_record import DamagedRecord
from ringleader.cluster.run.table_writing import Table
from ringleader.cluster.run.tables import read_rows
from tests.rigs.product import FIXTURES, Run, ringleader


@pytest.fixture
def folder(tmp_path):
    return RunFolder(shutil.copytree(FIXTURES / "format-1", tmp_path / "run"))


def test_a_lease_ends_with_its_owner(folder):
    code = (
        "import sys; from ringleader.cluster.run import folder, lease;"
        "lease.Lease(folder.RunFolder.at(sys.argv[1]), 'a.1'); print(flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code, folder.path], **pipes) as holder:
        holder.stdout.readline()
        assert lease.owner(folder).pid == holder.pid
        with pytest.raises(lease.Busy, match=f"process {holder.pid}"):
            lease.Lease(folder, "b.1")
        holder.kill()
    assert lease.owner(folder) is None
    with lease.Lease(folder, "b.1"):
        assert lease.owner(folder).launch == "b.1"


def test_where_locks_stop_at_the_node_the_owners_beat_decides(folder, monkeypatch):
    monkeypatch.setattr(lease, "STALE_SECONDS", 1.5)
    monkeypatch.setattr(lease, "BEAT_SECONDS", 0.2)
    elsewhere = json.dumps({"launch": "a.1", "host": "n7", "pid": 1, "boot": "another machine"})
    folder.lease.write_text(elsewhere)
    dead = threading.Event()

    def beat():
        while not dead.wait(0.05):
            os.utime(folder.lease)

    beater = threading.Thread(target=beat)
    beater.start()
    try:
        with pytest.raises(lease.Busy, match="on n7"):
            lease.Lease(folder, "b.1")
    finally:
        dead.set()
        beater.join()
    with lease.Lease(folder, "b.1") as mine:
        mine.check()
        folder.lease.write_text(elsewhere)  # as after this owner was frozen for a while
        with pytest.raises(lease.Busy):
            mine.check()
    os.utime(folder.lease, (0, time.time() - 60))
    assert lease.owner(folder) is None


def test_a_table_drops_a_torn_line_rewinds_and_takes_new_columns(tmp_path):
    path = tmp_path / "train.csv"
    path.write_text("step,loss\n1,0.5\n2,nan\n3,0.25\n4,0.1")
    assert [row["step"] for row in read_rows(path)] == [1, 2, 3]
    table = Table(path, set_aside=pytest.fail)
    table.rewind(2)
    table.append({"step": 2, "loss": 9.0})
    table.append({"step": 3, "loss": 0.3, "extra": 1.5})
    table.append({"step": 4, "loss": 0.2})
    assert path.read_text() == "step,loss,extra\n1,0.5,\n2,nan,\n3,0.3,1.5\n4,0.2,\n"


def test_a_changed_manifest_is_found_by_its_checksum(folder):
    assert checkpoints.verify(folder.checkpoint(12)).position == 192
    manifest = folder.checkpoint(12) / "manifest.json"
    manifest.write_text(manifest.read_text().replace('"position": 192', '"position": 193'))
    with pytest.raises(DamagedRecord, match="checksum"):
        checkpoints.verify(folder.checkpoint(12))


@pytest.mark.parametrize("file", ["run.json", "checkpoints/step-000000012/manifest.json"])
def test_a_newer_format_is_refused_by_name_and_left_alone(folder, file):
    path = folder.path / file
    path.write_text(path.read_text().replace('"format": 1', '"format": 2'))
    task = f"task={FIXTURES}/tasks.py:Smooth"
    for arguments in (("status", folder.path), ("resume", folder.path, task)):
        assert "has format 2" in ringleader(*arguments).expect(2).stderr
    assert Run(folder.path).steps() == [4, 8, 12]
