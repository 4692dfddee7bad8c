"""A study's results as a table, scaling.json, scaling.csv and a plot."""

import csv
import io
import json
import textwrap
from collections.abc import Sequence
from typing import Any

from ringleader.cluster.files import write_atomically
from ringleader.launcher.commands.scale.plan import Study, Trial
from ringleader.launcher.commands.scale.plot import draw
from ringleader.launcher.commands.scale.results import Results, results
from ringleader.launcher.commands.scale.sizes import Size
from ringleader.launcher.messages import table
from ringleader.launcher.summary import short


def publish(study: Study, trials: Sequence[Trial]) -> str:
    """Write the files for what has been measured so far. Returns what to print."""
    measured = [(t.ranks, found) for t in trials if (found := t.measurement)]
    sizes = [Size([m for n, m in measured if n == ranks]) for ranks in study.sizes]
    found = _rounded(results(study, [size for size in sizes if size.repeats]))
    text = io.StringIO()
    writer = csv.DictWriter(text, found["points"][0], lineterminator="\n")
    writer.writeheader()
    writer.writerows(found["points"])
    texts = {"json": json.dumps(found, indent=1) + "\n", "csv": text.getvalue()}
    files = {suffix: content.encode() for suffix, content in texts.items()} | draw(found)
    for suffix, content in files.items():
        write_atomically(study.folder / f"scaling.{suffix}", content)
    words = "\n".join(textwrap.fill(line, 100) for line in found["summary"])
    where = f"results: {short(study.folder)}/scaling.{{{','.join(files)}}}"
    return "\n\n".join([_speed(found), _split(found), words, where])


def _speed(found: Results) -> str:
    unit = "GPU" if found["device"] == "gpu" else "rank"
    rows = [["ranks", "batch", "examples/s", "range", "speed-up", "efficiency"]]
    rows[0] += [f"{unit}-hours/epoch", "/run", ""]
    projected = found["projection"]["points"] if found["projection"] else []
    for point in [*found["points"], *projected[::-1][::2][::-1]]:
        low, high = (point.get(f"{end}_examples_per_second") for end in ("min", "max"))
        note = "oversubscribed" * point.get("oversubscribed", 0) if low else "projection"
        rows.append(
            [
                f"{point['ranks']:,}",
                f"{point['batch_size']:,}",
                _number(point["examples_per_second"]),
                f"{_number(low)} to {_number(high)}" if low else "",
                f"{point['speedup']:.2f}",
                f"{point['efficiency']:.0%}",
                _number(point["gpu_hours_per_epoch"]),
                _number(point["gpu_hours_per_run"]),
                note,
            ]
        )
    return table(rows)


def _split(found: Results) -> str:
    rows = [["ranks", "step ms", "input", "compute", "all-reduce", "update", "slowest rank"]]
    rows[0] += ["peak MB", "latency ms", "bus GB/s"]
    for point in found["points"]:
        parts = ("step", "input", "compute", "allreduce", "update")
        memory = f"{point['peak_host_mb']:,.0f}"
        memory += f", GPU {point['peak_gpu_mb']:,.0f}" if point["peak_gpu_mb"] else ""
        own = [row for row in found["all_reduce"] if row["ranks"] == point["ranks"]]
        rows.append(
            [
                f"{point['ranks']:,}",
                *(f"{point[f'{name}_ms']:.1f}" for name in parts),
                f"{point['slowest_rank']} (+{point['slowest_factor'] - 1:.0%})" if own else "",
                memory,
                _number(own[0]["latency_ms"]) if own else "",
                _number(max(row["bus_gb_per_second"] for row in own)) if own else "",
            ]
        )
    return table(rows)


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _rounded(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _rounded(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_rounded(item) for item in value]
    return float(f"{value:.6g}") if isinstance(value, float) else value
