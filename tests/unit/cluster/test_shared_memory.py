import os

from ringleader.cluster.guard.heartbeat import Heartbeat
from ringleader.cluster.protocol import HEARTBEAT


def test_a_heartbeat_is_shared_on_a_python_without_memfd_create(monkeypatch):
    monkeypatch.delattr(os, "memfd_create", raising=False)
    monkeypatch.setenv(HEARTBEAT, "")
    Heartbeat.create().step = 7
    assert Heartbeat.attach().step == 7
    assert not os.get_inheritable(int(os.environ[HEARTBEAT].rpartition("/")[2]))
