"""What `pack` does around the packing itself."""

import os
import signal

import pytest

from ringleader.cluster.answers import PackAnswer
from ringleader.configs.errors import UsageError
from ringleader.launcher.commands import pack


def run(tmp_path, monkeypatch, meanwhile):
    def ask(question):
        (question.target / "shard").touch()
        meanwhile()
        return PackAnswer("images", 1, 0, 1, [])

    monkeypatch.setattr(pack, "ask", ask)
    pack.pack(tmp_path, tmp_path / "packed")


def test_the_callers_signals_are_as_they_were(tmp_path, monkeypatch):
    before = signal.signal(signal.SIGTERM, signal.SIG_DFL)
    run(tmp_path, monkeypatch, lambda: None)
    assert signal.signal(signal.SIGTERM, before) is signal.SIG_DFL
    assert os.listdir(tmp_path / "packed") == ["shard"]


def test_a_folder_that_is_filled_meanwhile_is_left_alone(tmp_path, monkeypatch):
    with pytest.raises(UsageError, match="already exists"):
        run(tmp_path, monkeypatch, lambda: (tmp_path / "packed" / "mine").mkdir(parents=True))
    assert [path.name for path in tmp_path.rglob("*")] == ["packed", "mine"]
