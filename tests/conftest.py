import os
import signal
import subprocess

import pytest

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
# A shell starts a background job with Ctrl-C ignored, and what the tests start would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session", autouse=True)
def _no_user_defaults(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CONFIG_HOME", str(tmp_path_factory.mktemp("config-home")))
        yield


@pytest.fixture
def small_disk(tmp_path, request):
    """A file system of 3 MiB, or of the size that the test passes indirectly."""
    disk = tmp_path / "disk"
    disk.mkdir()
    command = [
        "mount",
        "-t",
        "tmpfs",
        "-o",
        f"size={getattr(request, 'param', '3m')}",
        "tmpfs",
        disk,
    ]
    mounting = subprocess.run(command, capture_output=True, text=True)
    if mounting.returncode:
        give_up = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        give_up(f"cannot mount a small disk: {mounting.stderr.strip()}")
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)
