"""The plot of a scaling study."""

import io
from collections.abc import Callable

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, NullLocator, PercentFormatter, StrMethodFormatter

from ringleader.configs.units import counted
from ringleader.launcher.commands.scale.presentation import target_plot
from ringleader.launcher.commands.scale.presentation.words import minimum, title
from ringleader.launcher.commands.scale.results import PARTS, Results


def draw(found: Results) -> dict[str, bytes]:
    """All panels in one picture, by its file's suffix."""
    rows = [speed, step, *[target_plot.draw] * bool(found.get("target"))]
    figure = Figure(figsize=(11, 3.75 * len(rows)), layout="constrained")
    figure.suptitle(f"{title(found)} on {found['device'].upper()}s", parse_math=False)
    for row, (left, right) in zip(rows, figure.subplots(len(rows), 2), strict=True):
        row(left, right, found)
    return {suffix: _saved(figure, suffix, dpi=120) for suffix in ("png", "pdf")}


def strip(row: Callable[[Axes, Axes, Results], None], found: Results) -> bytes:
    """Two panels as a PNG that is legible across a sheet of A4."""
    figure = Figure(figsize=(9.5, 3.3), layout="constrained")
    left, right = figure.subplots(1, 2)
    row(left, right, found)
    return _saved(figure, "png", dpi=180)


def speed(left: Axes, right: Axes, found: Results) -> None:
    base, label = found["baseline_ranks"], f"minimum, {minimum(found)}"
    right.axhline(found["min_efficiency"], color="black", linewidth=0.8, label=label)
    _by_ranks(left, found, "speedup")
    _by_ranks(right, found, "efficiency")
    left.set_title(f"Speed-up over {counted(base, 'rank')}")
    left.set_yscale("log", base=2)
    if not found["projection"] and len(points := found["points"]) <= 8:
        slower = [round(point["speedup"], 2) for point in points if point["speedup"] < 0.8]
        left.set_yticks([*sorted(slower)[:1], *(point["ranks"] / base for point in points)])
    left.yaxis.set_major_formatter(StrMethodFormatter("{x:,.4g}"))
    right.set(title="Parallel efficiency", ylim=(0, right.get_ylim()[1] + 0.05))
    right.yaxis.set_major_formatter(PercentFormatter(1))


def step(left: Axes, right: Axes, found: Results) -> None:
    _split(left, found)
    _bandwidth(right, found)


def _saved(figure: Figure, suffix: str, dpi: int) -> bytes:
    figure.savefig(content := io.BytesIO(), format=suffix, dpi=dpi)
    return content.getvalue()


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
    if not projected and len(ranks) <= 8:
        axes.set_xticks(ranks)
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,g}"))
    axes.xaxis.set_minor_locator(NullLocator())
    axes.set_xlabel("ranks")
    axes.legend(fontsize="small")


def _split(axes: Axes, found: Results) -> None:
    labels = [f"{p['ranks']}{'*' * p['oversubscribed']}" for p in found["points"]]
    below = [0.0] * len(labels)
    parts = {label: [p[f"{name}_ms"] for p in found["points"]] for name, label in PARTS.items()}
    if None in parts["compute"]:  # a script's
        rest = [max(p["step_ms"] - p["input_ms"], 0) for p in found["points"]]
        parts = {"input": parts["input"], "the rest": rest}
    for label, heights in parts.items():
        axes.bar(labels, heights, bottom=below, label=label, width=0.6)
        below = [sum(pair) for pair in zip(below, heights, strict=True)]
    note = " (* oversubscribed)" * any("*" in label for label in labels)
    axes.set(title="One step", xlabel=f"ranks{note}", ylabel="ms", ylim=(0, max(below) * 1.2))
    axes.legend(ncols=4, loc="upper center", fontsize="small", columnspacing=1)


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
    axes.legend(fontsize="small")
