"""A study's results, as scaling.json holds them. What was not measured is None."""

import statistics
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

from ringleader.cluster.run.json_record import FORMAT
from ringleader.launcher.commands.scale.plan import Study
from ringleader.launcher.commands.scale.projection import (
    Projection,
    fit,
    fitted_sizes,
    left_out_error,
)
from ringleader.launcher.commands.scale.sizes import Size

PARTS = {"input": "input", "compute": "compute", "allreduce": "all-reduce", "update": "update"}
PROJECTED_RANKS = 1024

Results = dict[str, Any]


def results(study: Study, sizes: Sequence[Size]) -> Results:
    base, used = sizes[0], fitted_sizes(sizes)
    found = {
        "format": FORMAT,
        "name": study.loaded.config.name,
        "mode": study.mode,
        "device": base.first.device,
        "library": sizes[-1].first.library,
        "warmup": study.warmup,
        "steps": study.steps,
        "baseline_ranks": base.ranks,
        "gradient_bytes": sizes[-1].first.gradient_bytes,
        "points": [_point(study, base, size) for size in sizes],
        "all_reduce": [row for size in sizes if size.ranks > 1 for row in _all_reduces(size)],
        "projection": None,
        "notes": study.notes(),
    }
    if model := fit(used):
        found["projection"] = _projection(study, base, used, model)
    return found


def _rates(base: Size, ranks: int, batch_size: int, throughput: float) -> Results:
    return {
        "ranks": ranks,
        "batch_size": batch_size,
        "examples_per_second": throughput,
        "speedup": throughput / base.throughput,
        "efficiency": throughput / base.throughput * base.ranks / ranks,
    }


def _cost(study: Study, size: Size, throughput: float, name: str, rate: float | None) -> Results:
    """What an epoch and a run use up, at `rate` for each hour."""
    train, examples = study.loaded.config.train, size.first.examples
    epoch, run = examples / throughput if examples else None, None
    if examples and not study.of_script:
        run = float(train.length.amount)
        if train.length.unit != "seconds":  # as many examples as the config trains on
            steps = train.length.in_steps(Fraction(examples, train.batch_size))
            run = float(steps) * train.batch_size / throughput
    return {
        f"{name}_per_{span}": None if seconds is None or rate is None else seconds * rate / 3600
        for span, seconds in (("epoch", epoch), ("run", run))
    }


def _point(study: Study, base: Size, size: Size) -> Results:
    host, device = size.peak("host_bytes"), size.peak("device_bytes")
    return {
        **_rates(base, size.ranks, size.first.batch_size, size.throughput),
        **_cost(study, size, size.throughput, "gpu_hours", size.ranks),
        "nodes": size.nodes,
        "threads": size.first.threads,
        "repeats": len(size.repeats),
        "min_examples_per_second": min(size.throughputs),
        "max_examples_per_second": max(size.throughputs),
        "step_ms": size.step * 1e3,
        "input_ms": size.part("input") * 1e3,
        **_split(size),
        "peak_host_mb": host and host / 2**20,
        "peak_gpu_mb": device and device / 2**20,
        "oversubscribed": size.crowded,
        **_gpus(study, size),
    }


def _split(size: Size) -> Results:
    names = ("compute_ms", "allreduce_ms", "update_ms", "slowest_rank", "slowest_factor")
    if not size.is_split:
        return dict.fromkeys(names)
    compute, exchange = size.part("compute"), size.part("exchange")
    update = max(size.step - size.part("input") - compute - exchange, 0)
    return dict(
        zip(names, (compute * 1e3, exchange * 1e3, update * 1e3, *size.slowest), strict=True)
    )


def _gpus(study: Study, size: Size) -> Results:
    shares, memory, power = size.utilizations, size.gpu_memory, size.power
    return {
        "gpu_utilization": shares and statistics.mean(shares),
        "min_gpu_utilization": shares and min(shares),
        "idlest_rank": shares and shares.index(min(shares)),
        "gpu_memory_mb": memory and memory / 2**20,
        "gpu_watts": power and power[0] / power[1],
        **_cost(study, size, size.throughput, "gpu_kwh", power[0] / 1e3 if power else None),
    }


def _all_reduces(size: Size) -> list[dict[str, Any]]:
    ring = 2 * (size.ranks - 1) / size.ranks
    return [
        {
            "ranks": size.ranks,
            "bytes": count,
            "latency_ms": seconds * 1e3,
            "bus_gb_per_second": ring * count / seconds / 1e9,
        }
        for count, seconds in size.all_reduce.items()
    ]


def _projection(study: Study, base: Size, used: Sequence[Size], model: Projection) -> Results:
    points = []
    for ranks in (1 << power for power in range(PROJECTED_RANKS.bit_length())):
        if used[-1].ranks < ranks <= (batch_size := study.batch_size(ranks) or 0):
            throughput = batch_size / model.step(ranks, batch_size)
            cost = _cost(study, base, throughput, "gpu_hours", ranks)
            points.append(_rates(base, ranks, batch_size, throughput) | cost)
    return {
        "fitted_ranks": [size.ranks for size in used],
        "across_hosts": used[-1].nodes > 1,
        "overhead_ms": model.overhead * 1e3,
        "hop_latency_ms": model.latency * 1e3,
        "link_gb_per_second": 1e-9 / model.per_byte if model.per_byte else None,
        "left_out_error": left_out_error(used),
        "points": points,
    }
