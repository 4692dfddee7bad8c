"""A node's copy of the data, without any ranks. GNU tar and diff are the references."""

import errno
import fcntl
import gzip
import io
import os
import subprocess
import tarfile
import time
from pathlib import Path
from types import SimpleNamespace

import h5py
import numpy as np
import pytest

from ringleader.cluster.run.folder import RunFolder
from ringleader.configs.errors import UsageError
from ringleader.configs.identity import run_hash
from ringleader.configs.loader import load
from ringleader.configs.schema import Resources
from ringleader.configs.staged import staged_names, staged_path
from ringleader.trainer.data.files import origins
from ringleader.trainer.data.files.cache import derived
from ringleader.trainer.data.sources.source import as_array, as_bytes, stamp
from ringleader.trainer.data.sources.tar import Tars
from ringleader.trainer.staging import disk, files
from ringleader.trainer.staging.area import StagingArea
from ringleader.trainer.staging.copies import StagedCopy
from ringleader.trainer.staging.meter import Meter
from ringleader.trainer.staging.refusals import checked_paths, explained


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    home = tmp_path / "a project"
    for name in ("train/a/1.bin", "train/b/2 é.bin", "test/a/3.bin", ".hidden"):
        (path := home / "data" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(np.random.default_rng(len(name)).bytes(3000))
    (home / "data" / "train" / "empty").mkdir()
    (tmp_path / "disk").mkdir()
    monkeypatch.chdir(home)
    yield home
    origins.PLACES.clear()


def loaded(path, *more):
    return load("quickstart", [f"paths.data='{path}'", "resources.stage=data", *more])


def area_of(job="a", run="run"):
    local = disk.LocalDisk.choose(Resources(stage_dir="../disk"))
    (folder := RunFolder.at(run)).jobs.mkdir(parents=True, exist_ok=True)
    return StagingArea(local, folder, f"{job}.1")


def stage(path="data", area=None):
    (area := area or area_of()).hold()
    copy = StagedCopy(area.path, staged_path(loaded(path).config, "data"))
    area.take_over([copy.folder], Meter("test"))
    copy.make(area.disk, Meter("test"))
    origins.PLACES["data"] = copy.place()
    return copy.place().local


def assert_same(one, other):
    done = subprocess.run(["diff", "-r", one, other], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "")


def tar(*words):
    subprocess.run(["tar", *words], check=True)


def test_a_copy_has_the_same_files_and_keeps_their_names_and_fingerprints():
    file = Path("data/train/b/2 é.bin")
    before, local = stamp(file), stage()
    assert_same("data", local)
    copy = local / file.relative_to("data")
    assert copy.resolve().is_relative_to(Path("../disk").resolve())
    assert stamp(copy) == before
    assert as_bytes(as_array([str(copy)])) == as_bytes(as_array([str(file)]))
    assert origins.unstaged(f"{copy}, record 3") == f"{file}, record 3"
    assert [x for x in (local, *local.rglob("*")) if x.stat().st_mode & 0o222] == []


def test_links_lead_to_copies_and_a_broken_one_stays_broken(project):
    (pool := project.parent / "pool").mkdir()
    (pool / "x").write_text("far")
    for name, target in {"one": pool / "x", "all": pool, "ring": ".", "none": "absent"}.items():
        Path("data", name).symlink_to(target)
    os.mkfifo("data/pipe")
    Path("linked").symlink_to("data")
    local = stage("linked")
    (pool / "x").unlink()
    assert (local / "one").read_text() == (local / "ring/ring/all/x").read_text() == "far"
    assert (local / "all").resolve().name == "pool"
    assert (local / "none").is_symlink() and not (local / "none").exists()
    assert (local / "pipe").is_fifo()


def test_a_file_still_finds_what_it_names_beside_itself():
    with h5py.File("data/part.h5", "w") as file:
        file["x"] = np.arange(1, 5)
    layout = h5py.VirtualLayout((4,), int)
    layout[:] = h5py.VirtualSource("part.h5", "x", (4,))
    with h5py.File("data/whole.h5", "w") as file:
        file.create_virtual_dataset("x", layout)
    Path("labels.txt").write_text("above")
    with h5py.File(local := stage("data/whole.h5")) as file:
        assert file["x"][:].tolist() == [1, 2, 3, 4]
    assert (local.parent / "../labels.txt").read_text() == "above"
    assert origins.unstaged(str(local.parent / "train/a/1.bin")) == "data/train/a/1.bin"


def test_what_is_derived_from_a_copy_stays_with_it(monkeypatch, tmp_path, capsys):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    file = stage() / "train/a/1.bin"
    for beside in (True, False):
        made = derived(file, f"{beside}", lambda x: x.write(b"x"), Path.exists, beside)
        assert made.is_relative_to(area_of().path)
    stage()
    assert "still intact" in capsys.readouterr().out


def test_a_staged_shard_is_not_indexed_again_by_the_next_job(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    scanned = []

    def index(file):
        def write(target):
            scanned.append(file.name)
            target.write(file.name.encode())

        return derived(file, "index", write, Path.exists, True)

    index(Path("data/test/a/3.bin"))
    for job in "ab":
        copy = stage(area=(area := area_of(job, f"run-{job}")))
        for name in ("train/a/1.bin", "test/a/3.bin"):
            assert (made := index(copy / name)).is_relative_to(area.path)
            assert made.read_text() == Path(name).name
    assert scanned == ["3.bin", "1.bin"]


def rewrite(path):
    """Other bytes, with the same size and modification time."""
    status = path.stat()
    time.sleep(0.02)  # the kernel's clock for files moves in steps
    path.chmod(0o600)
    path.write_bytes(bytes(status.st_size))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def unlink(path):
    path.parent.chmod(0o700)
    path.unlink()


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (lambda local: None, "still intact"),
        (lambda local: Path("data/.ringleader").mkdir(), "still intact"),
        (lambda local: rewrite(local / "train/a/1.bin"), "damaged"),
        (lambda local: unlink(local / "train/a/1.bin"), "damaged"),
        (lambda local: rewrite(Path("data/train/a/1.bin")), "out of date"),
        (lambda local: Path("data/train/a/1.bin").unlink(), "out of date"),
        (lambda local: Path("data/train/new").mkdir(), "out of date"),
        (lambda local: (origins.PLACES["data"].folder / "seal.json").unlink(), "unfinished"),
    ],
)
def test_only_a_whole_and_current_copy_is_used_again(change, said, capsys):
    change(stage())
    capsys.readouterr()
    local, output = stage(), capsys.readouterr().out
    assert said in output and ("copying" in output) == (said != "still intact")
    if Path("data/.ringleader").exists():
        os.rmdir("data/.ringleader")
    assert_same("data", local)


@pytest.mark.parametrize("suffix", ["tar", "tar.gz", "tgz", "tar.bz2", "tar.xz"])
def test_a_tar_stands_for_its_contents(suffix):
    os.link("data/train/a/1.bin", "data/train/a/twin.bin")
    Path("data/val").symlink_to("test")
    tar("caf", f"data.{suffix}", "data")
    tar("caf", f"flat.{suffix}", "-C", "data", ".")
    assert_same("data", stage(f"data.{suffix}"))
    assert_same("data/train", stage(f"data.{suffix}/data/train"))
    assert_same("data", local := stage(f"flat.{suffix}"))
    assert origins.unstaged(str(local / "train/a/1.bin")) == f"flat.{suffix}/train/a/1.bin"
    with pytest.raises(UsageError, match="holds no nothing, but test/, train/, val/"):
        stage(f"flat.{suffix}/nothing")


def test_another_tar_with_the_same_members_times_has_other_fingerprints():
    stamps = set()
    for _ in range(2):
        tar("cf", "data.tar", "--mtime=@0", "data")
        stamps.add(stamp(stage("data.tar") / "train/a/1.bin"))
        rewrite(Path("data/train/a/1.bin"))
    assert len(stamps) == 2


def _second_file(content):
    return [x for x in tarfile.open(fileobj=io.BytesIO(content)) if x.isfile()][1].offset


def _flipped(content, place):
    return content[:place] + bytes([content[place] ^ 1]) + content[place + 1 :]


@pytest.mark.parametrize(
    "damage",
    [
        lambda x: x[: _second_file(x)],
        lambda x: x[: _second_file(x) + 100],
        lambda x: x[: _second_file(x) + 1000],
        lambda x: _flipped(x, _second_file(x) + 5),
        lambda x: x[: _second_file(x)] + bytes(512) + x[_second_file(x) + 512 :],
        lambda x: x + x,
        lambda x: gzip.compress(x)[:-4],
        lambda x: _flipped(gzip.compress(x, 0), _second_file(x) + 1000),
        lambda x: b"<html>Not found</html>",
        lambda x: b"",
    ],
)
def test_a_damaged_tar_is_refused_and_not_taken_for_a_shorter_one(damage):
    tar("cf", "data.tar", "data")
    Path("data.tar").write_bytes(damage(Path("data.tar").read_bytes()))
    with pytest.raises(UsageError, match=r"data\.tar is (damaged|not a tar)"):
        stage("data.tar")


@pytest.mark.parametrize(
    "member",
    [
        {"name": "../escaped"},
        {"name": "link", "type": tarfile.SYMTYPE, "linkname": "../.."},
        {"name": "pipe", "type": tarfile.FIFOTYPE},
    ],
)
def test_a_tar_that_reaches_outside_its_folder_is_refused(member, tmp_path):
    header = tarfile.TarInfo()
    for key, value in member.items():
        setattr(header, key, value)
    with tarfile.open("data.tar", "w") as archive:
        archive.addfile(header)
    with pytest.raises(UsageError, match="not safe to unpack"):
        stage("data.tar")
    assert list(tmp_path.rglob("escaped")) == []


def with_free(monkeypatch, blocks=10**6, inodes=10**6):
    status = SimpleNamespace(f_blocks=1, f_files=1, f_frsize=4096, f_bavail=blocks, f_favail=inodes)
    monkeypatch.setattr(os, "statvfs", lambda path: status)


@pytest.mark.parametrize("free", [{"blocks": 5}, {"inodes": 5}])
def test_the_room_is_checked_before_anything_is_copied(monkeypatch, free):
    with_free(monkeypatch, **free)
    with pytest.raises(UsageError, match=r"no room to stage paths\.data: it needs"):
        stage()
    assert list(Path("../disk").rglob("*.bin")) == []


def test_a_small_tar_cannot_fill_the_disk(monkeypatch):
    Path("data/zeros").write_bytes(bytes(10**6))
    tar("czf", "data.tgz", "data")
    with_free(monkeypatch, blocks=100)
    with pytest.raises(UsageError, match=r"needs more than 1\.\d MB"):
        stage("data.tgz")
    assert list(Path("../disk").rglob("zeros")) == []


def mounted(monkeypatch, **kinds):
    mounts = [SimpleNamespace(mountpoint=os.path.abspath(x), fstype=kinds[x]) for x in kinds]
    for name in kinds:
        os.mkdir(name)
    monkeypatch.setattr(disk.psutil, "disk_partitions", lambda all: mounts)


def test_the_disk_is_the_first_that_is_there_and_local(monkeypatch):
    mounted(monkeypatch, far="lustre", near="xfs")
    for name, value in {"LOCAL_SCRATCH": "absent", "SLURM_TMPDIR": "far", "TMPDIR": "near"}.items():
        monkeypatch.setenv(name, value)
    assert disk.LocalDisk.choose(Resources()).path.name == "near"
    with pytest.raises(UsageError, match=r"far is on a network file system \(lustre\)"):
        disk.LocalDisk.choose(Resources(stage_dir="$SLURM_TMPDIR"))
    with pytest.raises(UsageError, match=r"\$NO_SUCH is not set"):
        disk.LocalDisk.choose(Resources(stage_dir="$NO_SUCH"))


def test_a_disk_in_memory_gives_half_of_the_jobs(monkeypatch):
    mounted(monkeypatch, shm="tmpfs")
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "2")
    assert disk.LocalDisk.choose(Resources(stage_dir="shm")).room().free == 2**20


def test_a_folder_that_two_hosts_share_or_that_has_no_locks_is_refused(monkeypatch):
    area_of().hold()
    monkeypatch.setattr("socket.gethostname", lambda: "another")
    with pytest.raises(UsageError, match=r"no local disk, since .*another.* share it"):
        area_of().hold()

    def flock(*_):
        raise OSError(524, "")

    monkeypatch.setattr(fcntl, "flock", flock)
    with pytest.raises(UsageError, match="no file locks"):
        area_of("b").hold()


def test_the_last_rank_removes_the_copy_and_nothing_else(project):
    Path("../disk/mine").write_text("the user's")
    first, second, other_job, other_run = area_of(), area_of(), area_of("b"), area_of("a", "run2")
    second.hold()
    local, others = stage(area=first), [stage(area=x) for x in (other_job, other_run)]
    first.release(Meter("test"))
    assert_same("data", local)
    second.release(Meter("test"))
    assert set(os.listdir("../disk")) == {"mine", other_job.path.name, other_run.path.name}
    for other in others:
        assert_same("data", other)
    assert len(list(project.rglob("*.bin"))) == 3


def test_a_killed_jobs_copy_goes_to_its_run_and_an_ended_jobs_is_removed(capsys):
    killed, waiting, ended = area_of(), area_of("b", "run2"), area_of("c", "run3")
    for area in (killed, waiting, ended):
        stage(area=area)
    for area in (killed, waiting, ended):
        os.close(area._held)
    RunFolder.at("run3").job_end("c").touch()
    capsys.readouterr()
    assert_same("data", stage(area=(resumed := area_of("d"))))
    assert "still intact" in capsys.readouterr().out
    assert set(os.listdir("../disk")) == {waiting.path.name, resumed.path.name}


def test_a_file_that_the_job_wrote_into_the_copy_is_kept(capsys):
    local = stage(area=(area := area_of()))
    local.chmod(0o700)
    (local / "result.txt").write_text("hours of work")
    area.release(Meter("test"))
    (kept,) = (x for x in Path("../disk").rglob("*") if not x.is_dir())
    assert kept.read_text() == "hours of work"
    assert "the job wrote files into staged data" in capsys.readouterr().out


def test_a_file_that_the_job_changed_in_the_copy_is_kept_and_its_unchanged_twins_are_not(capsys):
    os.link("data/train/a/1.bin", "data/train/a/twin.bin")
    tar("cf", "data.tar", "--mtime=+1 day", "data")
    os.utime("data.tar", (time.time() + 9999,) * 2)
    file = stage("data.tar", area := area_of()) / "test/a/3.bin"
    time.sleep(0.02)  # the kernel's clock for files moves in steps
    file.chmod(0o600)
    file.write_text("hours of work")
    area.release(Meter("test"))
    (kept,) = (x for x in Path("../disk").rglob("*") if not x.is_dir())
    assert kept.read_text() == "hours of work"
    assert "the job wrote files into staged data" in capsys.readouterr().out


def test_a_passing_error_is_retried_and_a_changing_file_refused(monkeypatch):
    real, errors = files._copy_content, [OSError(errno.ESTALE, "stale")]

    def flaky(file, *rest):
        if file.path.endswith("1.bin") and errors:
            raise errors.pop()
        return real(file, *rest)

    def growing(file, *rest):
        with open(file.path, "ab") as source:
            source.write(b"more")
        return real(file, *rest)

    monkeypatch.setattr(files, "_copy_content", flaky)
    assert_same("data", stage())
    assert not errors
    monkeypatch.setattr(files, "_copy_content", growing)
    with pytest.raises(UsageError, match=r"changed while it was being staged.*own output"):
        stage(area=area_of("b"))


@pytest.mark.parametrize(
    ("path", "message"),
    [("out", "does not exist"), ("data/*.bin", "is a pattern"), (".", "writes; .*--run-dir")],
)
def test_what_cannot_be_staged_is_refused(path, message):
    with pytest.raises(UsageError, match=rf"paths\.data: .*{message}"):
        checked_paths(loaded(path), [Path("runs/a")])


def test_a_name_must_be_one_of_the_paths():
    with pytest.raises(UsageError, match="'dta' is not the name of one of `paths`; did you mean"):
        loaded("data", "resources.stage=[dta]")


def test_a_users_task_keeps_its_tar_unless_the_config_asks_for_the_contents():
    def names(path, task="own.py:Own"):
        return staged_names(loaded(path, "resources.stage=null", f"task={task}").config)

    os.mkdir("folder.tar")
    Path("a.tar").touch()
    assert names("made-by-the-task.tar/model") == names("unused.tar", "classify") == []
    assert names("a.tar") == names("data") == names("folder.tar/train") == []
    assert names("a.tar/") == names("a.tar/train") == names("a.tar", "classify") == ["data"]


def test_a_shard_with_labels_stays_a_file_for_classify_and_another_task_is_told():
    Path("0.cls").write_text("1")
    tar("cf", "shard.tar", "0.cls")
    tar("cf", "photos.tar", "-C", "data", "train")

    def train(path, *more):
        return load("quickstart", ["task=classify", f"paths.train={path}", *more]).config

    assert staged_names(train("shard.tar")) == []
    assert staged_names(train("shard.tar/")) == staged_names(train("photos.tar")) == ["train"]
    (area := area_of()).hold()
    copy = StagedCopy(area.path, staged_path(train("shard.tar", "resources.stage=train"), "train"))
    copy.make(area.disk, Meter("test"))
    assert copy.place().local.read_bytes() == Path("shard.tar").read_bytes()
    with pytest.raises(UsageError, match=r"staging has unpacked paths\.data.*stage the folder"):
        Tars(stage("shard.tar", area))


def test_a_failure_names_the_original_and_says_what_staging_has_to_do_with_it():
    tar("cf", "flat.tar", "-C", "data", ".")
    for path, number, advice in (
        ("data", errno.EACCES, "read-only"),
        ("flat.tar", errno.EISDIR, "reads a tar itself"),
    ):
        cause = str(OSError(number, os.strerror(number), str(stage(path))))
        told = explained(loaded(path).config, cause)
        assert advice in told and f"'{os.path.abspath(path)}'" in told
    unstaged = loaded("flat.tar", "resources.stage=[]", "task=own.py:Own").config
    assert "write paths.data=flat.tar/" in explained(unstaged, "flat.tar/train does not exist")


def test_no_new_resource_changes_a_runs_hash():
    more = ["resources={stage_dir: /x, gpu_type: a100, mail: me@example.org}"]
    assert run_hash(loaded("data", *more).config) == run_hash(load("quickstart").config)
