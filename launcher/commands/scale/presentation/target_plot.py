"""Two panels of a study's plot: steps against the batch size, and cost against time."""

from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from ringleader.configs.units import counted
from ringleader.launcher.commands.scale.presentation.target import (
    choices_of,
    cost_unit,
    goal,
)
from ringleader.launcher.commands.scale.to_target.estimates import Part, candidates
from ringleader.launcher.commands.scale.to_target.rounding import number
from ringleader.launcher.commands.scale.to_target.trainings import Reach


def draw(left: Axes, right: Axes, found: Part) -> None:
    _steps(left, found["target"])
    _trade_off(right, found)


def _steps(axes: Axes, part: Part) -> None:
    axes.set_title(f"Steps to {goal(part)}", parse_math=False)
    axes.set(xlabel="global batch size", ylabel="steps")
    runs = [(own["batch_size"], run) for own in part["batches"] for run in own["runs"]]
    if not (reached := [(size, run["steps"]) for size, run in runs if run["steps"]]):
        axes.text(0.5, 0.5, "no steps to the target are known", ha="center", va="center")
        return
    axes.plot(*zip(*reached, strict=True), "o", alpha=0.6, label="one seed")
    if part["fit"]:
        line = [(own["batch_size"], own["fitted_steps"]) for own in part["batches"] if own["steps"]]
        axes.plot(*zip(*line, strict=True), "--", color="tab:orange", label="fit")
    if failed := {size for size, run in runs if run["state"] in (Reach.MISSED, Reach.DIVERGED)}:
        top = axes.get_xaxis_transform()
        marks = sorted(failed), [0.96] * len(failed)
        axes.plot(*marks, "x", color="tab:red", transform=top, label="not reached")
    _logarithmic(axes)
    sizes = [own["batch_size"] for own in part["batches"]]
    axes.set_xticks(sizes, [f"{size:,}" for size in sizes])
    axes.set_xticks([], minor=True)
    axes.legend(fontsize="small")


def _trade_off(axes: Axes, found: Part) -> None:
    part = found["target"]
    axes.set(title="Cost against time to the target", xlabel="hours", ylabel=cost_unit(found))
    if not (points := candidates(part["points"])):
        axes.text(0.5, 0.5, "no rank count can be judged", ha="center", va="center")
        return
    hours, costs = ([own[name] for own in points] for name in ("hours", "gpu_hours"))
    axes.plot(hours, costs, marker="o")
    for own in points:
        if own["min_hours"]:  # the cost is a multiple of the time, so both have one interval
            ends = [[own[f"min_{name}"], own[f"max_{name}"]] for name in ("hours", "gpu_hours")]
            axes.plot(*ends, color="tab:blue", alpha=0.3, linewidth=3)
        label = ", ".join([counted(own["ranks"], "rank"), *choices_of(part, own)])
        place = own["hours"], own["gpu_hours"]
        axes.annotate(label, place, (0, 7), textcoords="offset points", ha="center", size="small")
    _logarithmic(axes)
    axes.margins(0.2)
    for axis in (axes.xaxis, axes.yaxis):
        low, high = axis.get_view_interval()
        if high > 30 * low:  # as with two repeats, whose interval is wide
            axis.set_major_locator(LogLocator(numticks=6))


def _logarithmic(axes: Axes) -> None:
    axes.set(xscale="log", yscale="log")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axis.set_major_formatter(FuncFormatter(lambda value, _: number(value)))
        axis.set_minor_formatter(NullFormatter())
