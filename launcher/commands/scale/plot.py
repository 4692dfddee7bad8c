"""The plot of a scaling study."""

import io

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, NullLocator, PercentFormatter, ScalarFormatter

from ringleader.configs.units import counted
from ringleader.launcher.commands.scale.results import GOOD_EFFICIENCY, Results

_PARTS = {"input": "input", "compute": "compute", "allreduce": "all-reduce", "update": "update"}


def draw(found: Results) -> dict[str, bytes]:
    """The picture, by its file's suffix."""
    figure = Figure(figsize=(11, 7.5), layout="constrained")
    title = f"{found['name']}: {found['mode']} scaling on {found['device'].upper()}s"
    figure.suptitle(title, parse_math=False)
    (speed, efficiency), (split, bandwidth) = figure.subplots(2, 2)
    _by_ranks(speed, found, "examples_per_second")
    _by_ranks(efficiency, found, "efficiency")
    speed.set(yscale="log", title="Throughput", ylabel="examples per second")
    efficiency.axhline(GOOD_EFFICIENCY, color="grey", linewidth=0.6)
    baseline = counted(found["baseline_ranks"], "rank")
    efficiency.set(title=f"Efficiency against {baseline}", ylim=(0, None))
    efficiency.yaxis.set_major_formatter(PercentFormatter(1))
    _split(split, found)
    _bandwidth(bandwidth, found)
    files = {}
    for suffix in ("png", "pdf"):
        figure.savefig(content := io.BytesIO(), format=suffix, dpi=120)
        files[suffix] = content.getvalue()
    return files


def _by_ranks(axes: Axes, found: Results, key: str) -> None:
    points = found["points"]
    projected = found["projection"]["points"] if found["projection"] else []
    ranks, values = [p["ranks"] for p in points], [p[key] for p in points]
    spread = [
        [
            abs(p[f"{end}_examples_per_second"] / p["examples_per_second"] - 1) * p[key]
            for p in points
        ]
        for end in ("min", "max")
    ]
    every = sorted({p["ranks"] for p in (*points, *projected)})
    ideal = [1 if key == "efficiency" else values[0] * n / ranks[0] for n in every]
    axes.plot(every, ideal, ":", color="grey", label="ideal")
    axes.errorbar(ranks, values, spread, marker="o", capsize=3, label="measured, with range")
    if projected:
        line = [p["ranks"] for p in projected], [p[key] for p in projected]
        axes.plot(*line, "--", color="tab:orange", label="projection, not measured")
    if crowded := [p for p in points if p["oversubscribed"]]:
        marks = [p["ranks"] for p in crowded], [p[key] for p in crowded]
        axes.plot(*marks, "x", color="tab:red", markersize=11, label="oversubscribed")
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter(ScalarFormatter())
    axes.xaxis.set_minor_locator(NullLocator())
    axes.set_xlabel("ranks")
    axes.legend()


def _split(axes: Axes, found: Results) -> None:
    labels = [f"{p['ranks']}{'*' * p['oversubscribed']}" for p in found["points"]]
    below = [0.0] * len(labels)
    for name, label in _PARTS.items():
        heights = [p[f"{name}_ms"] for p in found["points"]]
        axes.bar(labels, heights, bottom=below, label=label, width=0.6)
        below = [sum(pair) for pair in zip(below, heights, strict=True)]
    note = " (* oversubscribed)" * any("*" in label for label in labels)
    axes.set(title="One step", xlabel=f"ranks{note}", ylabel="ms", ylim=(0, max(below) * 1.2))
    axes.legend(ncols=4, loc="upper center", fontsize="small")


def _bandwidth(axes: Axes, found: Results) -> None:
    rows = found["all_reduce"]
    axes.set(title="All-reduce bus bandwidth", xlabel="message size", ylabel="GB/s")
    if not rows:
        axes.text(0.5, 0.5, "needs several ranks", ha="center", transform=axes.transAxes)
        return
    for ranks in dict.fromkeys(row["ranks"] for row in rows):
        own = [row for row in rows if row["ranks"] == ranks]
        label = f"{ranks} ranks, latency {own[0]['latency_ms']:.2g} ms"
        line = [row["bytes"] for row in own[1:]], [row["bus_gb_per_second"] for row in own[1:]]
        axes.plot(*line, marker="o", label=label)
    axes.set_xscale("log")
    axes.xaxis.set_major_formatter(EngFormatter("B"))
    axes.legend()
