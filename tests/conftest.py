import compileall
import gc
import os
import signal
import subprocess
from pathlib import Path

import pytest

from tests.rigs.product import NUMPY_RANKS

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
# A shell starts a background job with Ctrl-C ignored, and what the tests start would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

TESTS = Path(__file__).parent
# These start first, so that no worker is left alone with a long one at the end. Other files that
# start ranks follow, and the unit tests fill the gaps.
LONGEST = (
    "slurm",
    "ranks/test_failing.py",
    "ranks/test_built_in.py",
    "ranks/test_existing_scripts.py",
    "ranks/test_global_batch.py",
    "ranks/test_optimisation.py",
    "ranks/test_stopping.py",
    "unit/trainer/test_null_gpu.py",
    "ranks/test_tracking.py",
)


def pytest_addoption(parser):
    parser.addoption(
        "--real-ranks",
        action="store_true",
        help="give the tests of `numpy_ranks` TensorFlow, and skip all others outside tests/soak",
    )


def pytest_configure(config):
    """Under PYTHONDONTWRITEBYTECODE, each of some thousand processes would compile the source."""
    if not hasattr(config, "workerinput"):
        for package in ("cluster", "configs", "launcher", "trainer"):
            compileall.compile_dir(TESTS.parent / package, quiet=2)


@pytest.hookimpl(wrapper=True)
def pytest_collection_modifyitems(config, items):
    yield
    gc.freeze()  # or every full collection would go through TensorFlow's half a million objects
    if config.getoption("--real-ranks"):
        items[:] = [x for x in items if "numpy_ranks" in x.fixturenames or "soak/" in _group(x)]
    if hasattr(config, "workerinput"):
        for item in items:
            item.add_marker(pytest.mark.xdist_group(_group(item)))
        items.sort(key=lambda item: _place(_group(item)))


def pytest_terminal_summary(terminalreporter):
    """The manual's figures, which tests pass to `record_property` as plain types, for xdist."""
    ended = [x for kind in ("passed", "failed") for x in terminalreporter.stats.get(kind, [])]
    if reports := [report for report in ended if report.user_properties]:
        terminalreporter.section("measured figures")
    for report in sorted(reports, key=lambda report: report.nodeid):
        terminalreporter.line(f"{report.nodeid} ({report.outcome})")
        for name, value in report.user_properties:
            terminalreporter.line(f"    {name}: {value}")


def _group(item):
    """What one worker takes whole: a file with its fixtures, or all that shares the cluster."""
    path = Path(os.path.relpath(item.path, TESTS))
    return "slurm" if path.parts[0] == "slurm" else str(path)


def _place(group):
    return LONGEST.index(group) if group in LONGEST else len(LONGEST) + group.startswith("unit")


@pytest.fixture(scope="session", autouse=True)
def _no_user_defaults(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CONFIG_HOME", str(tmp_path_factory.mktemp("config-home")))
        yield


@pytest.fixture(scope="session", autouse=True)
def _waiting_ranks_sleep(pytestconfig, tmp_path_factory):
    """Only where tests run side by side. See the C file."""
    if hasattr(pytestconfig, "workerinput"):
        library = tmp_path_factory.mktemp("preload") / "drowsy_yield.so"
        source = TESTS / "rigs" / "drowsy_yield.c"
        subprocess.run(["cc", "-O2", "-shared", "-fPIC", source, "-o", library], check=True)
        os.environ["LD_PRELOAD"] = f"{library} {os.environ.get('LD_PRELOAD', '')}".strip()


@pytest.fixture(scope="session")
def numpy_ranks(pytestconfig):
    """Variables with which a job's ranks do without TensorFlow, and so start at once."""
    return {} if pytestconfig.getoption("--real-ranks") else NUMPY_RANKS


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
