"""A study's results, as scaling.json holds them, and what they mean in words."""

from collections.abc import Sequence
from fractions import Fraction
from typing import Any

from ringleader.cluster.run.json_record import FORMAT
from ringleader.configs.units import counted
from ringleader.launcher.commands.scale.plan import Study
from ringleader.launcher.commands.scale.projection import (
    Projection,
    fit,
    fitted_sizes,
    left_out_error,
)
from ringleader.launcher.commands.scale.sizes import Size

GOOD_EFFICIENCY = 0.8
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
        "gradient_bytes": base.first.gradient_bytes,
        "points": [_point(study, base, size) for size in sizes],
        "all_reduce": [row for size in sizes if size.ranks > 1 for row in _all_reduces(size)],
        "projection": None,
    }
    if model := fit(used):
        found["projection"] = _projection(study, base, used, model)
    return found | {"summary": _summary(found)}


def _rates(study: Study, base: Size, ranks: int, throughput: float) -> dict[str, Any]:
    train, examples = study.loaded.config.train, base.first.examples
    seconds = float(train.length.amount)
    if train.length.unit != "seconds":  # as many examples as the config trains on
        steps = train.length.in_steps(Fraction(examples, train.batch_size))
        seconds = float(steps) * train.batch_size / throughput
    return {
        "ranks": ranks,
        "batch_size": study.batch_size(ranks),
        "examples_per_second": throughput,
        "speedup": throughput / base.throughput,
        "efficiency": throughput / base.throughput * base.ranks / ranks,
        "gpu_hours_per_epoch": examples / throughput * ranks / 3600,
        "gpu_hours_per_run": seconds * ranks / 3600,
    }


def _point(study: Study, base: Size, size: Size) -> dict[str, Any]:
    parts = {name: size.part(name) for name in ("input", "compute", "exchange")}
    slowest, factor = size.slowest
    host, device = size.peak("host_bytes"), size.peak("device_bytes")
    return _rates(study, base, size.ranks, size.throughput) | {
        "nodes": size.nodes,
        "threads": size.first.threads,
        "repeats": len(size.repeats),
        "min_examples_per_second": min(size.throughputs),
        "max_examples_per_second": max(size.throughputs),
        "step_ms": size.step * 1e3,
        "input_ms": parts["input"] * 1e3,
        "compute_ms": parts["compute"] * 1e3,
        "allreduce_ms": parts["exchange"] * 1e3,
        "update_ms": max(size.step - sum(parts.values()), 0) * 1e3,
        "slowest_rank": slowest,
        "slowest_factor": factor,
        "peak_host_mb": host and host / 2**20,
        "peak_gpu_mb": device and device / 2**20,
        "oversubscribed": size.crowded,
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
    counts = [1 << power for power in range(PROJECTED_RANKS.bit_length())]
    counts = [n for n in counts if used[-1].ranks < n <= study.batch_size(n)]
    throughputs = [study.batch_size(n) / model.step(n, study.batch_size(n)) for n in counts]
    return {
        "fitted_ranks": [size.ranks for size in used],
        "across_hosts": used[-1].nodes > 1,
        "overhead_ms": model.overhead * 1e3,
        "hop_latency_ms": model.latency * 1e3,
        "link_gb_per_second": 1e-9 / model.per_byte if model.per_byte else None,
        "left_out_error": left_out_error(used),
        "points": [_rates(study, base, *pair) for pair in zip(counts, throughputs, strict=True)],
    }


def _summary(found: Results) -> list[str]:
    points = found["points"]
    fair = [point for point in points if not point["oversubscribed"]] or points
    unit = "GPUs" if found["device"] == "gpu" else "cores"
    lines = [f"The baseline for speed-up and efficiency is {_ranks(found['baseline_ranks'])}."]
    if crowded := [str(point["ranks"]) for point in points if point["oversubscribed"]]:
        lines.append(
            f"Oversubscribed: with {', '.join(crowded)} ranks there are more ranks than {unit}, "
            "which says little about a larger machine."
        )
    if len(fair) > 1:
        good = _good_up_to(fair)
        whole = ", the largest size measured" if good == fair[-1]["ranks"] else ""
        lines.append(f"Efficiency stays above {GOOD_EFFICIENCY:.0%} up to {_ranks(good)}{whole}.")
    lines.append(_limit(found["mode"], fair[0], fair[-1]))
    if (projection := found["projection"]) and projection["points"]:
        lines.append(_outlook(projection, fair))
    return lines


def _good_up_to(points: Sequence[Results]) -> int:
    good = points[0]["ranks"]
    for point in points:
        if point["efficiency"] < GOOD_EFFICIENCY:
            break
        good = point["ranks"]
    return int(good)


def _limit(mode: str, base: Results, point: Results) -> str:
    """The part of the step that has grown most over its ideal, or else the largest part."""
    ideal = base["ranks"] / point["ranks"] if mode == "strong" else 1
    names = ("input", "compute", "allreduce", "update")
    losses = {name: point[f"{name}_ms"] - base[f"{name}_ms"] * ideal for name in names}
    scales_well = point["efficiency"] >= 0.9
    worst = max(names, key=lambda name: point[f"{name}_ms"] if scales_well else losses[name])
    share = f"{point[f'{worst}_ms'] / point['step_ms']:.0%} of a step"
    slowest = f"rank {point['slowest_rank']}"
    causes = {
        "input": f"input ({share}); give each rank more cores, or pack the data",
        "compute": f"computing the gradients ({share})",
        "allreduce": f"waiting for the all-reduce ({share}); a larger batch for each rank, "
        "allreduce.compression or a faster network would help",
        "update": f"the optimizer's update and other fixed costs ({share})",
    }
    if worst == "compute" and not scales_well:
        causes[worst] += ", which slows down as ranks share a host or their batches shrink"
    if worst == "allreduce" and point["slowest_factor"] > 1.2:
        causes[worst] = f"{slowest}, which takes {point['slowest_factor']:.1f} times the usual"
    return f"With {_ranks(point['ranks'])} the job is limited by {causes[worst]}."


def _outlook(projection: Results, measured: Sequence[Results]) -> str:
    last = projection["points"][-1]
    text = (
        f"Projection, not measured: efficiency above {GOOD_EFFICIENCY:.0%} up to "
        f"{_ranks(_good_up_to([*measured, *projection['points']]))}, and "
        f"{last['efficiency']:.0%} with {_ranks(last['ranks'])}."
    )
    if (error := projection["left_out_error"]) is not None:
        largest = _ranks(projection["fitted_ranks"][-1])
        text += f" Fitted without {largest}, the model misses that throughput by {error:+.0%}."
    if not projection["across_hosts"]:
        text += " It rests on one host, and knows nothing of your network."
    return text


def _ranks(count: int) -> str:
    return counted(count, "rank")
