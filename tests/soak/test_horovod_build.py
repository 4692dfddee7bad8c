"""One real CPU build, in a path with spaces, and the life of its wheel afterwards."""

import shutil
import subprocess

import pytest

from ringleader.launcher.setup import source
from tests.fixtures.horovod.environments import Environment

DONE = "is set up: it passed a 2-rank all-reduce"


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """The environment, and the output of two set-ups that raced to build it without an index."""
    folder = tmp_path_factory.mktemp("build")
    archive = shutil.copy(source.fetch(print, folder / "fetch.log"), folder / "my copy.tgz")
    environment = Environment(folder / "a venv")
    environment.variables |= {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(folder / "nothing")}
    # As on Red Hat and in conda, where every library on the link line is recorded.
    environment.variables["LDFLAGS"] = "-Wl,--no-as-needed"
    setup = f"install.setup(print, source=Path({str(archive)!r}))"
    rivals = [environment.start(setup), environment.start(setup)]
    return environment, "".join(rival.communicate()[0] for rival in rivals)


def test_two_setups_at_once_build_once(built):
    _, output = built
    assert output.count("Building Horovod") == 1, output
    for line in ("Waiting for another", "Compiling Horovod: 100%", DONE, "already set up"):
        assert line in output


def test_our_broken_horovod_is_mended_from_the_cache(built):
    environment, _ = built
    next(environment.packages.glob("horovod/tensorflow/mpi_lib*")).write_bytes(b"")
    output = environment.run("install.setup(print)")
    for line in ("no longer works", "Using the wheel built earlier", DONE):
        assert line in output


def test_a_broken_mpi_is_not_answered_with_a_rebuild(built):
    environment, _ = built
    output = environment.run("install.setup(print)", MPI4PY_LIBMPI="no-such-library.so")
    assert "even without Horovod, failed" in output
    assert "Building" not in output


def test_a_failed_build_shows_the_compiler_error_and_keeps_what_worked(built):
    environment, _ = built
    setup = "install.setup(print, force=True, source=next(Path(sys.prefix).parent.glob('*.tgz')))"
    output = environment.run(f"import sys; {setup}", CXXFLAGS="-Dhorovod=42")
    assert "SetupError: Building Horovod failed" in output
    assert "error:" in output
    assert "build.log" in output
    assert "already set up" in environment.run("install.setup(print)")


def test_the_wheel_names_no_path_that_was_only_there_for_the_build(built):
    environment, _ = built
    library = next(environment.packages.glob("horovod/tensorflow/mpi_lib*"))
    needs = subprocess.run(["readelf", "-d", library], capture_output=True, text=True, check=True)
    assert "libtensorflow_framework" in needs.stdout
    assert "/ringleader-" not in needs.stdout
