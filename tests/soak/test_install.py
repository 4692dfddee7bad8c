"""The committed tree, installed outside the checkout and used by someone who is not root."""

import os
import pwd
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import pytest

from ringleader.launcher.setup import cache
from tests.rigs.product import CHECKOUT, Run

FOLDERS = ("cluster", "configs", "launcher", "slurm", "trainer")
USER = pwd.getpwnam("nobody") if os.geteuid() == 0 else None
AS_USER = {"user": USER.pw_uid, "group": USER.pw_gid, "extra_groups": []} if USER else {}


def call(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=1800, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def pip(*arguments):
    return call(sys.executable, "-m", "pip", *arguments)


def new_environment(folder):
    """Made by a Python that the user may run; one under /root is not."""
    for python in (os.path.realpath(sys.executable), "/usr/bin/python3"):
        probe = [python, "-c", "import sys; assert sys.version_info >= (3, 11)"]
        try:
            subprocess.run(probe, check=True, cwd="/", **AS_USER)
        except (OSError, subprocess.CalledProcessError):
            continue
        call(python, "-m", "venv", "--without-pip", folder)
        return folder
    pytest.skip("there is no Python 3.11 or later that an ordinary user may run")


@pytest.fixture(scope="module")
def home():
    # pytest's own folders are closed to other users.
    with tempfile.TemporaryDirectory(prefix="ringleader-install-") as name:
        os.chmod(name, 0o755)
        (folder := Path(name, "my home")).mkdir()
        shutil.copytree(cache.folder(), folder / ".cache" / "ringleader" / "horovod")
        yield folder


@pytest.fixture(scope="module")
def wheel(home):
    call("git", "clone", "--quiet", CHECKOUT, home / "source")
    pip("wheel", "--no-deps", "--wheel-dir", home, home / "source")
    shutil.rmtree(home / "source")
    return next(home.glob("ringleader-*.whl"))


@pytest.fixture(scope="module")
def from_wheel(home, wheel):
    """With nothing but the dependencies that the wheel declares."""
    folder = new_environment(home / "wheel venv")
    pip("--python", folder / "bin" / "python", "install", "--no-compile", wheel)
    return folder


@pytest.fixture(scope="module")
def from_git(home, from_wheel):
    """It borrows the dependencies, so that TensorFlow is installed once."""
    folder = new_environment(home / "git venv")
    packages = next(folder.glob("lib/python*/site-packages"))
    for entry in next(from_wheel.glob("lib/python*/site-packages")).iterdir():
        if not entry.name.startswith(("ringleader", "horovod", "__pycache__")):
            (packages / entry.name).symlink_to(entry)
    pip("--python", folder / "bin" / "python", "install", f"git+{CHECKOUT.as_uri()}")
    return folder


def test_the_wheel_holds_every_file_of_the_package_and_the_licence(wheel):
    tracked = call("git", "ls-tree", "-r", "--name-only", "HEAD", *FOLDERS, cwd=CHECKOUT)
    names = zipfile.ZipFile(wheel).namelist()
    packed = {name for name in names if ".dist-info/" not in name}
    assert packed == {f"ringleader/{name}" for name in tracked.splitlines()}
    assert any(name.endswith("/licenses/LICENSE") for name in names)


@pytest.mark.parametrize("route", ["from_wheel", "from_git"])
def test_an_ordinary_user_trains_in_a_folder_of_their_own(home, route, request):
    environment, project = request.getfixturevalue(route), home / f"a project {route}"
    (project / "configs").mkdir(parents=True)
    for own in ("trainer.py", "cluster.py", "launcher.py", "configs/__init__.py"):
        (project / own).write_text("raise SystemExit('the user\\'s own module was imported')")
    (project / "configs" / "quickstart.yaml").write_text("not: ours")
    if USER:
        call("chown", "-hR", f"{USER.pw_uid}:{USER.pw_gid}", home)
    folders = [os.path.dirname(shutil.which(name)) for name in ("mpirun", "cmake", "bash")]
    variables = {"HOME": str(home), "PATH": os.pathsep.join([str(environment / "bin"), *folders])}

    def ringleader(*arguments):
        return call("ringleader", *arguments, cwd=project, env=variables, **AS_USER)

    brief = ("train.length=6", "validate.examples=100", "test.examples=100")
    ringleader("run", "quickstart", *brief, "-n", "2")
    (run,) = map(Run, project.glob("runs/*"))
    assert (run.steps(), run.record()["attempts"][0]["world_size"]) == ([6], 2)
    assert (run.path / "run.json").stat().st_uid != 0

    script = ringleader("submit", "quickstart", "--nodes", "2", "--dry-run")
    assert "#SBATCH --nodes=2" in script
    assert str(environment) in script and str(CHECKOUT) not in script
    call("bash", "-n", input=script)
    at_a_site = ringleader("submit", "quickstart", "--site", "csc", "--account", "a", "--dry-run")
    assert "--gres=gpu:gh200:4" in at_a_site

    ringleader("report", run)
    assert "validation, best" in (project / "report.html").read_text("utf-8")
    ringleader("init", "new one")
    assert "--ntasks" in ringleader("submit", "new one/config.yaml", "--dry-run")
