import gzip
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pytest

from ringleader.trainer import UsageError
from ringleader.trainer.tasks import fashion_mnist

LABELS = "t10k-labels-idx1-ubyte"
REAL = fashion_mnist.DEBIAN / f"{LABELS}.gz"


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    """A machine without Debian's package, and a server that offers this folder."""
    folder = tmp_path / "mirror"
    folder.mkdir()
    server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    monkeypatch.setattr(fashion_mnist, "URL", f"http://127.0.0.1:{server.server_port}")
    monkeypatch.setattr(fashion_mnist, "DEBIAN", tmp_path / "absent")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    yield folder
    server.shutdown()
    server.server_close()


needs_debian = pytest.mark.skipif(not REAL.exists(), reason="needs dataset-fashion-mnist")


@needs_debian
def test_debians_package_has_the_published_test_set():
    images, labels = fashion_mnist.load(True, None)
    assert images.shape == (10000, 28, 28, 1)
    assert np.bincount(labels).tolist() == [1000] * 10


def test_the_users_folder_comes_first_and_is_never_passed_over(tmp_path):
    with pytest.raises(UsageError, match="has neither"):
        fashion_mnist.find(LABELS, tmp_path)
    (tmp_path / LABELS).touch()
    assert fashion_mnist.find(LABELS, tmp_path) == tmp_path / LABELS


@needs_debian
def test_a_download_is_kept_only_if_its_checksum_is_right(mirror, tmp_path):
    (mirror / REAL.name).write_bytes(gzip.compress(b"something else"))
    with pytest.raises(UsageError, match="checksum is wrong"):
        fashion_mnist.find(LABELS, None)
    assert not list(tmp_path.glob("cache/**/*.gz"))
    (mirror / REAL.name).write_bytes(REAL.read_bytes())
    path = fashion_mnist.find(LABELS, None)
    (mirror / REAL.name).unlink()
    assert fashion_mnist.find(LABELS, None) == path
    assert path.read_bytes() == REAL.read_bytes()
