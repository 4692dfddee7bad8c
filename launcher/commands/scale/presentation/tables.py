"""A study's results as rows of text, for the terminal and for the report. The first is the head."""

from ringleader.launcher.commands.scale.efficiency import percent
from ringleader.launcher.commands.scale.presentation.words import minimum, thinned, unit
from ringleader.launcher.commands.scale.results import PARTS, Results

Table = list[list[str]]


def speed(found: Results) -> Table:
    rows = [["ranks", "nodes", "batch", "examples/s", "range", "speed-up", "efficiency"]]
    rows[0] += [f"{unit(found)}-hours/epoch", "/run", ""]
    projected = found["projection"]["points"] if found["projection"] else []
    for point in [*found["points"], *thinned(projected)]:
        low, high = (number(point.get(f"{end}_examples_per_second")) for end in ("min", "max"))
        rows.append(
            [
                f"{point['ranks']:,}",
                number(point.get("nodes")),
                f"{point['batch_size']:,}",
                number(point["examples_per_second"]),
                f"{low} to {high}" * (point.get("repeats", 0) > 1),
                f"{point['speedup']:.2f}",
                percent(point["efficiency"], found["min_efficiency"]),
                number(point["gpu_hours_per_epoch"]),
                number(point["gpu_hours_per_run"]),
                _note(found, point),
            ]
        )
    return without_empty_columns(rows)


def step(found: Results) -> Table:
    rows = [["ranks", "step ms", *PARTS.values(), "slowest rank"]]
    rows[0] += ["peak MB", "latency ms", "bus GB/s"]
    for point in found["points"]:
        times = [point[f"{name}_ms"] for name in ("step", *PARTS)]
        memory = f"{point['peak_host_mb']:,.0f}" if point["peak_host_mb"] else ""
        memory += f", GPU {point['peak_gpu_mb']:,.0f}" if point["peak_gpu_mb"] else ""
        own = [row for row in found["all_reduce"] if row["ranks"] == point["ranks"]]
        factor = point["slowest_factor"] if point["ranks"] > 1 else None
        rows.append(
            [
                f"{point['ranks']:,}",
                *("" if ms is None else f"{ms:.1f}" for ms in times),
                f"{point['slowest_rank']} (+{factor - 1:.0%})" if factor else "",
                memory,
                number(own[0]["latency_ms"]) if own else "",
                number(max(row["bus_gb_per_second"] for row in own)) if own else "",
            ]
        )
    return without_empty_columns(rows)


def gpus(found: Results) -> Table:
    """Empty if NVML gave nothing."""
    rows = [["ranks", "GPU utilisation", "least busy GPU", "GPU memory MB", "W per GPU"]]
    rows[0] += ["kWh/epoch", "kWh/run"]
    for point in found["points"]:
        shares = [point.get(name) for name in ("gpu_utilization", "min_gpu_utilization")]
        amounts = ("gpu_memory_mb", "gpu_watts", "gpu_kwh_per_epoch", "gpu_kwh_per_run")
        cells = ["" if share is None else f"{share:.0%}" for share in shares]
        rows.append([f"{point['ranks']:,}", *cells, *(number(point.get(x)) for x in amounts)])
    rows = without_empty_columns(rows)
    return [[cell or "not recorded" for cell in row] for row in rows] if rows[0][1:] else []


def without_empty_columns(rows: Table) -> Table:
    kept = [column for column in zip(*rows, strict=True) if any(column[1:])]
    return [list(row) for row in zip(*kept, strict=True)]


def number(value: float | None) -> str:
    return "" if value is None else f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _note(found: Results, point: Results) -> str:
    if "repeats" not in point:
        return "projection"
    if point["oversubscribed"]:
        return "oversubscribed"
    return f"below {minimum(found)}" if point["efficiency"] < found["min_efficiency"] else ""
