import pytest

from ringleader import trainer
from ringleader.trainer.keras_adapter import session


@pytest.fixture
def alone(monkeypatch):
    """A script's session of one rank, although TensorFlow has long started in this process."""
    monkeypatch.setattr(session, "_refuse_if_late", lambda: None)
    monkeypatch.setattr(session, "_session", None)
    trainer.init()
    return session.current()
