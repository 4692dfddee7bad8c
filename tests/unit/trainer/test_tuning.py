"""What NCCL is told, and what a rank makes of its errors."""

import os
import subprocess
import sys

import pytest
import tensorflow as tf

from ringleader.cluster.guard.failures import UsageError, as_failure
from ringleader.cluster.guard.heartbeat import Heartbeat
from ringleader.cluster.tuning import algorithm_in_use, tune
from ringleader.configs.loader import load
from ringleader.trainer.process.devices import refuse_shared_gpus


@pytest.mark.parametrize(
    ("own", "overrides", "expected"),
    [
        ({}, [], None),
        ({}, ["train.deterministic=true"], "Ring"),
        ({}, ["train.deterministic=true", "allreduce.algorithm=auto"], None),
        ({"NCCL_ALGO": "Tree"}, [], "Tree"),
        ({"NCCL_ALGO": "Tree"}, ["train.deterministic=true"], "Tree"),
    ],
)
def test_nccl_keeps_its_own_choice_and_the_users(monkeypatch, own, overrides, expected):
    config = load("quickstart", overrides).config
    monkeypatch.setattr(os, "environ", dict(own))
    tune(config)
    assert os.environ.get("NCCL_ALGO") == expected
    assert algorithm_in_use(config.allreduce.algorithm, "NCCL") == (expected or "auto").lower()


@pytest.mark.parametrize(
    ("text", "role"),
    [
        ("ncclAllReduce failed: remote process exited or there was a network error", "victim"),
        ("NCCL async error: unhandled system error", "victim"),
        ("ncclCommInitRank failed: invalid usage", "culprit"),
    ],
)
def test_a_rank_whose_peer_is_gone_is_a_victim(text, role):
    assert as_failure(tf.errors.UnknownError(None, None, text), Heartbeat()).role == role


def test_ranks_share_a_gpu_only_when_asked_to(monkeypatch):
    refuse_shared_gpus(["x", "y", None, None], list("aabb"))
    with pytest.raises(UsageError, match="ranks 0 and 2 on b would share"):
        refuse_shared_gpus(["x", "y", "x"], list("aab"))
    monkeypatch.setenv("RINGLEADER_SHARE_GPUS", "1")
    refuse_shared_gpus(["x", "x"], list("aa"))


@pytest.mark.parametrize(
    ("own", "expected"),
    [
        ({}, "0 glibc.malloc.hugetlb=1"),
        ({"PYTHONHASHSEED": "5"}, "5 glibc.malloc.hugetlb=1"),
        ({"GLIBC_TUNABLES": "glibc.malloc.hugetlb=0"}, "0 glibc.malloc.hugetlb=0"),
        ({"MALLOC_ARENA_MAX": "2"}, "0 None"),
    ],
)
def test_a_rank_starts_with_huge_pages_unless_the_user_tunes_the_allocator(own, expected):
    code = """
from ringleader.trainer.process.start_variables import restart_with_variables
restart_with_variables()
at_start = dict(x.split("=", 1) for x in open("/proc/self/environ").read().split("\\0") if x)
print(at_start["PYTHONHASHSEED"], at_start.get("GLIBC_TUNABLES"))
"""
    command = [sys.executable, "-c", code, "ringleader.trainer"]
    assert subprocess.check_output(command, env=own, text=True).strip() == expected
