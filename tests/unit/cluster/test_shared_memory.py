import os

from ringleader.cluster.guard.heartbeat import Heartbeat
from ringleader.cluster.protocol import HEARTBEAT


def test_a_heartbeat_is_shared_on_a_python_without_memfd_create(monkeypatch):
    monkeypatch.delattr(os, "memfd_create", raising=False)
    monkeypatch.setenv(HEARTBEAT, "")
    Heartbeat.create().step = 7
    assert Heartbeat.attach().step == 7
    assert not os.get_inheritable(int(os.environ[HEARTBEAT].rpartition("/")[2]))


def test_a_script_with_an_earlier_release_finds_the_heartbeats_fields_where_they_were():
    names = [name for name, _ in Heartbeat._fields_]
    assert names[names.index("deposit") + 1] == "_phase"
    assert names.index("gpu") > names.index("_report")
