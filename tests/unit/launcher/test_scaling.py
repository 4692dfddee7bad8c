"""The arithmetic of a scaling study, on an imagined machine with known constants."""

import pytest

from ringleader.cluster.answers import Measurement, RankTimes
from ringleader.cluster.placement import RankResources, is_crowded, narrowed
from ringleader.configs.loader import load
from ringleader.launcher.commands.scale.plan import Study
from ringleader.launcher.commands.scale.presentation.findings import findings
from ringleader.launcher.commands.scale.projection import fit
from ringleader.launcher.commands.scale.results import results
from ringleader.launcher.commands.scale.sizes import Size
from ringleader.launcher.target import Target
from tests.rigs.product import ringleader
from tests.rigs.slurm_jobs import no_slurm  # noqa: F401

HOP, BYTES_A_SECOND, CYCLE = 20e-6, 5e9, 1e-3
GRADIENTS, MESSAGES, UPDATE, PER_EXAMPLE = 100e6, 4, 5e-3, 1e-3


def ring(ranks, size, messages=1):
    """Reduce-scatter and all-gather, each of ranks - 1 hops with a chunk of every message."""
    return CYCLE + sum(messages * HOP + size / ranks / BYTES_A_SECOND for _ in range(2 * ranks - 2))


def step(ranks, batch):
    return UPDATE + PER_EXAMPLE * batch / ranks + ring(ranks, GRADIENTS, MESSAGES)


def measured(ranks, batch, slowness=1.0, shares=False):
    times = {
        "step": step(ranks, batch) * slowness,
        "input": 0.0,
        "compute": PER_EXAMPLE * batch / ranks * slowness,
        "exchange": ring(ranks, GRADIENTS, MESSAGES) * slowness,
    }
    memory = {"host_bytes": 1 << 30, "device_bytes": None, "shares": shares}
    return Measurement(
        batch_size=batch,
        examples=36_000,
        device="gpu",
        library="NCCL",
        threads=1,
        xla=True,
        gradient_bytes=GRADIENTS,
        messages=MESSAGES,
        ranks=[RankTimes(host=f"n{n}", **times, **memory) for n in range(ranks)],
        all_reduce={size: ring(ranks, size) for size in (4, 1 << 16, 1 << 26)},
    )


def study(mode, sizes=(1, 2, 4, 8)):
    loaded = load("quickstart", ["train.batch_size=1024", "train.length=3 epochs"])
    return Study(loaded, ("quickstart",), Target(), sizes, mode, 1, 1, 3, None)


@pytest.mark.parametrize("mode", ["weak", "strong"])
def test_the_projection_recovers_the_machine(mode):
    batch = (lambda n: 1024 * n) if mode == "weak" else (lambda n: 1024)
    sizes = [Size([measured(n, batch(n), x) for x in (1.1, 1, 0.8)]) for n in (1, 2, 4, 8)]
    found = results(study(mode), sizes)
    eight, projection = found["points"][-1], found["projection"]
    speed = batch(8) / step(8, batch(8))
    assert eight["examples_per_second"] == pytest.approx(speed)
    assert eight["min_examples_per_second"] == pytest.approx(speed / 1.1)
    assert eight["efficiency"] == pytest.approx(speed / (8 * 1024 / step(1, 1024)))
    assert eight["gpu_hours_per_run"] == pytest.approx(3 * 36_000 / speed * 8 / 3600)
    assert projection["link_gb_per_second"] == pytest.approx(5)
    assert projection["left_out_error"] == pytest.approx(0, abs=1e-6)
    last = projection["points"][-1]
    assert last["ranks"] == 1024
    assert last["examples_per_second"] == pytest.approx(batch(1024) / step(1024, batch(1024)))
    summary = " ".join(findings(found | {"min_efficiency": 0.8}))
    assert summary.startswith(f"Ask for {4 if mode == 'strong' else 8} GPUs")
    assert ("bottleneck is the all-reduce" in summary) == (mode == "strong")


def test_an_oversubscribed_size_is_flagged_and_left_out_of_the_fit():
    sizes = [Size([measured(1, 1024)]), Size([measured(2, 2048)])]
    found = results(study("weak"), [*sizes, Size([measured(4, 4096, 2.0, shares=True)])])
    assert [point["oversubscribed"] for point in found["points"]] == [False, False, True]
    assert found["projection"]["fitted_ranks"] == [1, 2]


def test_each_rank_gets_as_many_cores_at_every_size():
    offer = RankResources("a", tuple((n, n + 8) for n in range(8)), "all", machine="m")
    assert narrowed(0, [offer], 2).cpus == (0, 8, 1, 9)
    assert narrowed(3, [offer] * 4, 2).cpus == (6, 14, 7, 15)
    assert [is_crowded(0, [offer] * n, gpus=0) for n in (8, 9)] == [False, True]
    assert [is_crowded(0, [offer] * n, gpus=4) for n in (4, 5)] == [False, True]


def test_repeats_alternate():
    assert [trial.ranks for trial in study("weak", (1, 2)).trials()] == [1, 2, 2, 1, 1, 2]


@pytest.mark.usefixtures("no_slurm")
def test_a_dry_run_shows_the_jobs_and_their_cost(tmp_path):
    options = ["--site", "perlmutter", "--account", "m1", "--time", "30", "--dry-run"]
    shown = ringleader("scale", "quickstart", "--ranks", "2,16", *options, cwd=tmp_path).expect(0)
    # Two ranks are billed for a whole node's four GPUs.
    assert f"at most {3 * 0.5 * (4 + 16):.2f} GPU-hours" in shown.stdout
    assert shown.stdout.count("#!/bin/bash") == 2 and "--nodes=4" in shown.stdout
    refused = ringleader("scale", "quickstart", "--ranks", "6", *options, cwd=tmp_path).expect(2)
    assert "whole nodes of 4" in refused.stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("words", "message"),
    [("--ranks 1,,2", "such as 1,2,4,8"), ("--ranks 1,256 --mode strong", "at least 256 examples")],
)
def test_bad_sizes_are_refused(tmp_path, words, message):
    result = ringleader("scale", "quickstart", *words.split(), cwd=tmp_path).expect(2)
    assert message in result.stderr and not list(tmp_path.iterdir())


def test_the_latency_of_a_lone_rank_count_grows_with_the_ring():
    """As when a study begins at a full node, and has one count across nodes."""
    hop, one = 1e-3, measured(2, 128)
    one.all_reduce = {size: 2 * hop + size * 1e-9 for size in (4, 1 << 16, 1 << 26)}
    model = fit([Size([one])])
    assert (model.overhead, model.latency) == pytest.approx((0, hop))
