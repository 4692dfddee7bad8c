import contextlib
import dataclasses
import os
import re
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import psutil
import pytest
from packaging.version import Version

from ringleader.configs.errors import UsageError
from ringleader.launcher.setup import build, cache, commands, install, progress, source, toolchain
from ringleader.launcher.setup.installed import Label
from ringleader.launcher.starters import mpi
from tests.fixtures.horovod.environments import Environment
from tests.rigs.product import CHECKOUT

TOOLCHAIN = toolchain.Toolchain(Path("/usr"), "-mavx", {"tensorflow": "2.22.0"})


@pytest.fixture(autouse=True)
def private_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture
def environment(tmp_path):
    return Environment(tmp_path / "a venv")


def test_ensure_loads_nothing_heavy_when_horovod_is_there(environment):
    environment.copy_horovod()
    heavy = {"tensorflow", "keras", "horovod", "mpi4py", "rich", "psutil"}
    code = "install.ensure(print); installed.has_silent_keras_fault(); import sys\n"
    assert environment.run(f"{code}print({heavy} & set(sys.modules))") == "set()\n"


def test_ensure_never_builds_inside_a_slurm_job(environment):
    output = environment.run("install.ensure(print)", SLURM_JOB_ID="7")
    assert "UsageError" in output
    assert "`ringleader setup` on the login node" in output


def test_ensure_never_builds_outside_a_virtual_environment(environment):
    output = environment.run("import sys; sys.base_prefix = sys.prefix; install.ensure(print)")
    assert "not in a virtual environment" in output


def test_ensure_says_that_it_sets_up_and_is_not_fooled_by_an_empty_folder(environment):
    (environment.packages / "horovod").mkdir()
    output = environment.run("install.ensure(print)", PATH="")
    assert "has no Horovod yet" in output
    assert "no mpirun on PATH" in output


def test_an_environment_without_pip_is_told_how_to_get_it(tmp_path):
    environment = Environment(tmp_path / "venv", without=("pip",))
    output = environment.run("from ringleader.launcher.setup import commands; commands.pip()")
    assert "uv pip install pip" in output


def test_an_unpatched_horovod_beside_keras_3_has_the_silent_fault(environment):
    ask = "print(installed.has_silent_keras_fault())"
    assert environment.run(ask) == "None\n"
    environment.copy_horovod()
    assert environment.run(ask) == "False\n"
    undo = ["patch", "--reverse", "--batch", "-p1", "-d", environment.packages, "-i"]
    in_python = [patch for patch in source.patches() if re.search("keras|replica", patch.name)]
    for patch in reversed(in_python):
        subprocess.run([*undo, patch], check=True, capture_output=True)
    assert environment.run(ask) == "True\n"


def test_a_source_file_must_be_the_release(tmp_path):
    file = tmp_path / source.ARCHIVE
    with pytest.raises(UsageError, match="No such file"):
        install.setup(print, source=file)
    file.write_bytes(b"half a download")
    with pytest.raises(UsageError, match=f"not {source.SHA256}"):
        install.setup(print, source=file)


def test_a_failed_fetch_points_to_the_offline_route(tmp_path, monkeypatch):
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path))
    (cache.folder() / source.ARCHIVE).write_bytes(b"damaged")
    with pytest.raises(commands.SetupError, match="ringleader setup --source"):
        source.fetch(print, tmp_path / "log")


def test_missing_tools_are_named_with_three_ways_to_get_them(tmp_path, monkeypatch):
    mpirun = mpi.find_mpirun()
    for tool in ("make", "patch", "cmake"):
        (tmp_path / tool).symlink_to(shutil.which(tool))
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CXX", raising=False)
    with pytest.raises(UsageError) as error:
        toolchain.inspect(mpirun, tmp_path / "log")
    for remedy in ("install libopenmpi-dev g++\n", "module load", "openmpi cxx-compiler"):
        assert remedy in str(error.value)


@pytest.mark.parametrize("label", [Label("0012", "0034"), Label("ab", "cd", True)])
def test_a_label_survives_version_normalisation(label):
    assert Label.parse(str(Version(f"0.28.1+{label}"))) == label


@pytest.mark.parametrize("version", ["0.28.1", "0.28.1+nv24.5", ""])
def test_other_builds_have_no_label(version):
    assert Label.parse(version) is None


def test_the_first_releases_gpu_build_is_known_for_one():
    assert Label.parse("0.28.1+ringleader.sm80.sm90.pab.kcd") == Label("ab", "cd", True)


def test_the_cache_key_follows_the_toolchain_and_the_patches(monkeypatch):
    upgraded = dataclasses.replace(TOOLCHAIN, abi={"tensorflow": "2.22.1"})
    folders = {build.Recipe(chain).folder for chain in (TOOLCHAIN, TOOLCHAIN, upgraded)}
    fewer = source.patches()[:-1]
    monkeypatch.setattr(source, "patches", lambda: fewer)
    assert len(folders | {build.Recipe(TOOLCHAIN).folder}) == 3


def test_stray_build_options_do_not_reach_the_build(tmp_path, monkeypatch):
    monkeypatch.setenv("HOROVOD_GPU_OPERATIONS", "NCCL")
    monkeypatch.setenv("MAKEFLAGS", "--dry-run")
    env = build.environment(build.Recipe(TOOLCHAIN), tmp_path)
    assert "HOROVOD_GPU_OPERATIONS" not in env
    assert env["MAKEFLAGS"].startswith("-j")


def test_an_unusable_cache_names_the_variable_to_set(tmp_path):
    (tmp_path / "cache").write_text("a file")
    with pytest.raises(UsageError, match="XDG_CACHE_HOME"):
        cache.folder()


def test_a_second_setup_waits_for_the_first():
    waiting, entered = threading.Event(), threading.Event()

    def second():
        with cache.locked(cache.folder(), lambda _: waiting.set()):
            entered.set()

    with cache.locked(cache.folder(), print):
        threading.Thread(target=second).start()
        assert waiting.wait(10)
        assert not entered.wait(0.1)
    assert entered.wait(10)


def test_a_failure_shows_its_cause_and_the_log(tmp_path):
    noise = "echo 'error: subprocess-exited-with-error'; seq 100"
    script = f"seq 100; echo 'ops.cc:3: fatal error: mpi.h: No such file'; {noise}; exit 1"
    with pytest.raises(commands.SetupError) as error:
        commands.run("Building", ["sh", "-c", script], tmp_path / "log")
    assert str(error.value).splitlines() == [
        "Building failed:",
        "  ops.cc:3: fatal error: mpi.h: No such file",
        f"The whole log is in {tmp_path / 'log'}",
    ]
    assert "\n57\n" in (tmp_path / "log").read_text()


def test_a_command_that_hangs_is_ended_with_its_children(tmp_path):
    lines = []
    command = ["sh", "-c", "sleep 60 & echo $!; wait"]
    with pytest.raises(commands.SetupError, match="no result after"):
        commands.run("Proving", command, tmp_path / "log", on_line=lines.append, timeout=0.5)
    with contextlib.suppress(psutil.NoSuchProcess):
        assert psutil.Process(int(lines[0])).cmdline() == []


@pytest.mark.parametrize(("terminal", "draw"), [(False, True), (True, False)])
def test_progress_is_a_few_messages_unless_a_bar_may_be_drawn(monkeypatch, capsys, terminal, draw):
    monkeypatch.setattr(progress, "is_terminal", lambda _: terminal)
    said = []
    with progress.compiling(said.append, draw) as on_line:
        for percent in range(0, 101, 4):
            on_line(f"  [{percent:3}%] Building CXX object\n")
            on_line("warning: unused variable\n")
    assert [line.split()[-1] for line in said] == ["28%", "52%", "76%", "100%"]
    assert capsys.readouterr() == ("", "")


def test_make_names_what_to_install_where_it_cannot_use_apt(tmp_path):
    for tool in ("bash", "dirname", "cat"):
        (tmp_path / tool).symlink_to(shutil.which(tool))
    script = CHECKOUT / "scripts" / "system-packages.sh"
    env = {"PATH": os.fspath(tmp_path)}
    done = subprocess.run([script, "build", sys.prefix], env=env, capture_output=True, text=True)
    assert done.returncode == 1
    assert "apt-get install openmpi-bin libopenmpi-dev g++ cmake make patch\n" in done.stderr
    assert "module load" in done.stderr
    assert "conda-forge" in done.stderr
