"""What keeps a stale, damaged or unwritable cache of compiled code from harming a run."""

import os

import pytest
import tensorflow as tf

from ringleader.cluster.guard.heartbeat import Heartbeat
from ringleader.cluster.placement import Started
from ringleader.cluster.run.folder import RunFolder
from ringleader.trainer.compat import function_names
from ringleader.trainer.distributed.world import Alone
from ringleader.trainer.process import xla_cache, xla_store
from ringleader.trainer.process.xla_cache import XlaCache, turn_on_xla_cache
from ringleader.trainer.process.xla_store import XlaStore
from ringleader.trainer.tracing import graph

PLATFORM = "0123456789abcdef"


@pytest.fixture
def attempt(tmp_path, monkeypatch):
    """Stands for a process that compiles `new`. It returns the entries that it was given."""
    monkeypatch.setenv("TF_XLA_FLAGS", "")
    tf.function(lambda: tf.ones([]), jit_compile=True)()  # TensorFlow has now read its flags
    turn_on_xla_cache()
    memory = xla_cache._MEMORY

    def attempt(new=(), steps=True, complete=False):
        tf.io.gfile.makedirs(memory)
        for name in tf.io.gfile.listdir(memory):
            tf.io.gfile.remove(f"{memory}/{name}")
        world = Alone(Heartbeat(), Started.read())
        cache = XlaCache(RunFolder(tmp_path), world)
        cache.open()
        found = {x: tf.io.gfile.GFile(f"{memory}/{x}").read() for x in tf.io.gfile.listdir(memory)}
        for name in new:
            with tf.io.gfile.GFile(f"{memory}/{name}", "w") as file:
                file.write(f"code of {name}")
        world.heartbeat.warm = steps
        cache.close(complete)
        return found

    return attempt


@pytest.mark.parametrize(
    "damage",
    [lambda x: x[:-1], lambda x: x[:45], lambda x: x[:-1] + b"?", lambda x: b"", lambda x: x + x],
)
def test_a_damaged_entry_is_passed_over_and_written_again(attempt, tmp_path, damage):
    attempt(["a.pb", "b.pb", "unfinished.pb123.tmp"])
    (path,) = tmp_path.glob("logs/xla/*-a.pb")
    path.write_bytes(damage(path.read_bytes()))
    assert attempt(["a.pb"]) == {"b.pb": "code of b.pb"}
    assert attempt() == {"a.pb": "code of a.pb", "b.pb": "code of b.pb"}


@pytest.mark.parametrize(
    "change",
    [
        lambda patch: patch.setenv("XLA_FLAGS", "--xla_cpu_enable_fast_math=true"),
        lambda patch: patch.setenv("TF_XLA_FLAGS", f"{os.environ['TF_XLA_FLAGS']} --other"),
        lambda patch: patch.setattr(tf.version, "VERSION", "2.99.0"),
        lambda patch: patch.setattr(xla_cache.Path, "read_text", lambda _: "flags\t: sse2\n"),
        lambda patch: patch.setattr(
            tf.config.threading, "get_intra_op_parallelism_threads", lambda: 999
        ),
    ],
)
def test_code_for_another_platform_is_not_used(attempt, change):
    attempt(["a.pb"])
    with pytest.MonkeyPatch.context() as patch:
        change(patch)
        assert attempt() == {}
    assert list(attempt()) == ["a.pb"]


def test_entries_with_which_no_step_was_taken_are_not_tried_again(attempt):
    attempt(["a.pb"])
    assert list(attempt(steps=False)) == ["a.pb"]
    assert attempt() == {}


def test_a_folder_that_cannot_be_written_is_no_error(attempt, tmp_path):
    (tmp_path / "logs").mkdir()
    (tmp_path / "logs/xla").write_text("mine")
    assert attempt(["a.pb"]) == attempt(complete=True) == {}
    assert (tmp_path / "logs/xla").read_text() == "mine"


def test_a_complete_run_removes_its_own_entries_only(attempt, tmp_path):
    attempt(["a.pb", "b.pb"])
    (replaced,) = tmp_path.glob("logs/xla/*-a.pb")
    replaced.write_text("mine")
    (notes := replaced.with_name("notes.txt")).touch()
    attempt(["a.pb"])
    attempt(complete=True)
    assert {x: x.read_text() for x in notes.parent.iterdir()} == {replaced: "mine", notes: ""}


def test_a_full_store_takes_no_more_and_starts_over(tmp_path, monkeypatch):
    monkeypatch.setattr(xla_store, "MOST_BYTES", 1000)
    store = XlaStore(tmp_path / "xla")
    for name in ("a.pb", "b.pb", "c.pb"):
        store.write(PLATFORM, name, bytes(600))
    assert list(dict(store.read(PLATFORM))) == ["a.pb", "b.pb"]
    store.prepare()
    assert list(store.read(PLATFORM)) == []


@pytest.mark.parametrize(
    "own",
    ["--tf_xla_persistent_cache_directory=/mine", "--tf_xla_persistent_cache_directory=", "f.txt"],
)
def test_a_users_own_cache_or_file_of_flags_is_left_alone(attempt, tmp_path, monkeypatch, own):
    monkeypatch.setenv("TF_XLA_FLAGS", own)
    turn_on_xla_cache()
    attempt(["a.pb"])
    assert os.environ["TF_XLA_FLAGS"] == own
    assert not list(tmp_path.iterdir())


def test_a_users_other_flags_stay(monkeypatch):
    monkeypatch.setenv("TF_XLA_FLAGS", "--tf_xla_auto_jit=2")
    turn_on_xla_cache()
    turn_on_xla_cache()
    own, ours = os.environ["TF_XLA_FLAGS"].split()
    assert own == "--tf_xla_auto_jit=2" and "persistent_cache_directory" in ours


def test_compiled_functions_are_named_alike_in_every_process_and_never_twice_in_one(monkeypatch):
    def names():
        def branching(x):
            return tf.cond(x > 0, lambda: x, lambda: -x)

        traced = graph(branching, xla=True).get_concrete_function(tf.constant(1.0))
        return {
            traced.name,
            *(x.signature.name for x in traced.graph.as_graph_def().library.function),
        }

    first = names()
    assert len(first) == 3 and first.isdisjoint(names())
    monkeypatch.setattr(function_names, "_uses", type(function_names._uses)())
    assert names() == first
