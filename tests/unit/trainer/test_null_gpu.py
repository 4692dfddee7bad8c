"""The GPU path, placed, compiled by XLA and launched on the null GPU, which computes nothing."""

import json
import re
import sys
from collections import Counter

import pytest

from tests.rigs import null_gpu
from tests.rigs.null_gpu import steps
from tests.rigs.product import FIXTURES, bare_mpirun, ringleader

TASK = (f"task={FIXTURES / 'on_gpu.py'}:Convolving", "validate.metric=loss", "train.batch_size=16")


def case(*overrides, **options):
    return {"source": ["quickstart", *TASK, *overrides], **options}


# Large enough for XLA to have rival kernels for the gradients' norm.
CLIPPED = case("train.clip_norm=1", "params.depth=2", "params.width=256", ranks=2, hosts=2)
PLAN = {
    "clipped": CLIPPED,
    "accumulated": case("train.max_micro_batch=4", "train.precision=mixed_float16", scores=True),
    "host": case(
        "params.text=used", "params.counter=true", "params.python_in_scoring=true", scores=True
    ),
    "table": case("params.table_on_cpu=true", "params.text=unused", slow_kernels=False),
    "lamb": case("train.optimizer.name=lamb", ranks=2, slow_kernels=False),
    # Last, since determinism stays on.
    "pooling": case("params.pool=true", "train.deterministic=true", slow_kernels=False),
}


@pytest.fixture(scope="module")
def variables(tmp_path_factory):
    return null_gpu.build(tmp_path_factory.mktemp("null-gpu"))


@pytest.fixture(scope="module")
def found(variables, tmp_path_factory):
    return steps.take(variables, tmp_path_factory.mktemp("steps"), PLAN)


@pytest.mark.parametrize("name", ["clipped", "accumulated", "host"])
def test_an_ordinary_step_sends_the_host_next_to_nothing_and_does_not_wait(found, name):
    assert found[name]["xla"] and found[name]["fusion"][1]
    assert 0 < found[name]["step"]["bytes_to_host"] < 1000
    assert found[name]["step"]["waits"] == 0
    assert found[name]["queued_kernels"] > 0


def test_a_step_returns_with_even_its_gradients_still_queued(found):
    assert found["clipped"]["queued_kernels"] > found["clipped"]["step"]["launches"] / 2


@pytest.mark.parametrize("name", ["clipped", "accumulated", "host"])
def test_nothing_is_compiled_twice(found, name):
    counts = Counter(function for function, _ in found[name]["compiled"])
    assert len(counts) > 2 and set(counts.values()) == {1}


def test_ranks_whose_autotuners_disagree_get_the_same_update(found, variables, tmp_path):
    other = steps.take(variables | {"NULL_SEED": "2"}, tmp_path, {"clipped": CLIPPED})
    first, second = (dict(each["clipped"]["compiled"]) for each in (found, other))
    assert first["gradients"] != second["gradients"], "the seeds must sway the autotuner"
    assert first.keys() == {"gradients", "update", "all_finite"}, "the norm is not XLA's"
    assert first["update"] == second["update"]
    assert not re.search(r"f32\S* (reduce|dot)\(|triton", first["update"])


def test_an_optimizer_that_sums_over_a_weight_is_kept_from_the_autotuner(found):
    assert "update" not in dict(found["lamb"]["compiled"]) and found["lamb"]["xla"]
    assert "another order on each GPU" in found["lamb"]["warnings"][0]


def test_two_hosts_run_the_one_compiled_function_that_one_host_does(found):
    assert not found["clipped"]["overlap"] and found["clipped"]["warnings"] == []


def test_text_and_variables_on_the_cpu_cost_the_gradients_no_xla(found):
    assert found["host"]["on_cpu"] == ["model/seen", "model/right"]
    assert found["host"]["xla"] and found["table"]["xla"]
    assert found["table"]["warnings"] == [
        "the update runs without XLA, because model/table is on the CPU"
    ]


def test_a_refusal_by_xla_is_given_with_its_cause(found):
    (warning,) = found["pooling"]["warnings"]
    assert "MaxPool gradient ops do not yet have a deterministic XLA" in warning
    assert not found["pooling"]["xla"] and found["pooling"]["step"]["launches"] > 0


def test_scoring_is_compiled_and_copied_ahead_or_says_why_not(found):
    assert found["accumulated"]["scoring"] == {"compiled": 1, "batch_devices": ["GPU:0"]}
    (warning,) = found["host"]["warnings"]
    assert "scored without XLA" in warning and "PyFunc" in warning


def test_tf32_is_known_to_be_on(found):
    assert found["clipped"]["tf32"] is True


def test_a_rank_vouches_for_its_replica_without_fetching_it(found):
    assert found["clipped"]["digest_bytes"] == 16 * found["clipped"]["digests"] > 0


@pytest.mark.parametrize(("minor", "level"), [(10, "ok"), (5, "problem")])
def test_the_doctor_convolves_and_names_the_cudnn_that_it_got(variables, tmp_path, minor, level):
    variables = variables | {"NULL_CUDNN_MINOR": str(minor)}
    said = ringleader("doctor", "-n", 1, "--json", cwd=tmp_path, env=variables).stdout
    (kernels,) = [finding for finding in json.loads(said) if finding["subject"] == "kernels"]
    assert kernels["level"] == level and f"(9.{minor}.2)" in kernels["text"]
    assert ("a convolution failed" in kernels["text"]) == (level == "problem")


def test_two_ranks_that_nobody_counted_do_not_share_a_gpu(variables, tmp_path):
    rank = ("-m", "ringleader.trainer", "quickstart")
    options = {"program": sys.executable, "prefix": bare_mpirun(2), "cwd": tmp_path}
    assert "would share one GPU" in ringleader(*rank, env=variables, **options).output
