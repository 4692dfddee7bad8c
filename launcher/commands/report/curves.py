"""The tables under metrics/ as charts. A chart draws only numbers: names stay in the page."""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import matplotlib
import numpy as np
from matplotlib import ticker
from matplotlib.figure import Figure

from ringleader.cluster.run.tables import POSITION_COLUMNS, Row
from ringleader.launcher.commands.report.embedding import data_url
from ringleader.launcher.commands.report.run import RunPage
from ringleader.launcher.summary import score_names

COLOURS = [
    *("#2563eb", "#ea580c", "#16a34a", "#9333ea", "#dc2626"),
    *("#0891b2", "#a16207", "#db2777", "#65a30d", "#334155"),
]
MAX_POINTS = 500
MAX_LINES = 100
SPEED = "examples a second"

_OTHERS = "#cbd5e1"
_LOG_RATIO = 50
_STYLE: Any = {
    "svg.fonttype": "none",
    "font.family": "sans-serif",
    "font.size": 9,
    "axes.edgecolor": "#94a3b8",
    "axes.labelcolor": "#475569",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.spines.left": False,
    "axes.grid": True,
    "axes.grid.axis": "y",
    "grid.color": "#e2e8f0",
    "xtick.color": "#475569",
    "ytick.color": "#475569",
    "ytick.major.size": 0,
    "ytick.minor.size": 0,
}


@dataclass(frozen=True)
class Line:
    name: str
    colour: str
    points: list[tuple[float, float]]
    marks: Sequence[int] = ()  # where its run was amended


@dataclass(frozen=True)
class Chart:
    title: str
    lines: list[Line]
    axis: str = "step"
    from_zero: bool = False

    @property
    def logarithmic(self) -> bool:
        values = np.array([y for line in self.lines for _, y in line.points], float)
        values = values[np.isfinite(values)]
        return bool(
            values.size and not self.from_zero and 0 < _LOG_RATIO * values.min() < values.max()
        )

    @property
    def image(self) -> str:
        # The user's own matplotlibrc is meant for their own plots.
        with matplotlib.rc_context(matplotlib.rcParamsDefault | _STYLE):
            figure = Figure(figsize=(4.6, 2.7))
            axes = figure.add_axes((0.14, 0.17, 0.82, 0.79), xlabel=self.axis)
            for line in reversed(self.lines) if len(self.lines) > 3 else self.lines:
                x, y = thinned(line.points).T
                marker = "o" if len(x) <= 30 and line.colour != _OTHERS else ""
                size = 6 if len(x) == 1 else 3
                axes.plot(x, y, color=line.colour, linewidth=1.4, marker=marker, markersize=size)
            marks = {x: line.colour for line in reversed(self.lines) for x in line.marks}
            for number, (mark, colour) in enumerate(marks.items()):
                axes.axvline(mark, color=colour, linewidth=0.9, ls="--", gid=f"amendment-{number}")
            if self.logarithmic:
                axes.set_yscale("log")
                low, high = axes.get_ylim()
                if high < 1000 * low:
                    axes.yaxis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)))
                axes.yaxis.set_minor_formatter(ticker.NullFormatter())
            elif self.from_zero:
                axes.set_ylim(0, axes.dataLim.y1 * 1.08 if axes.dataLim.y1 > 0 else 1)
            axes.set_xlim(left=0)
            axes.xaxis.set_major_locator(ticker.MaxNLocator(6, integer=True, steps=[1, 2, 5, 10]))
            for axis in (axes.xaxis, axes.yaxis):
                axis.set_major_formatter(lambda value, _: _tick(value))
            figure.savefig(svg := io.BytesIO(), format="svg", metadata={"Date": None})
        return data_url("svg+xml", svg.getvalue())


def of_one(run: RunPage) -> list[Chart]:
    """A chart for each metric, with a line for each split."""
    colours = {split: COLOURS[n % len(COLOURS)] for n, split in enumerate(run.tables)}
    names = [name for rows in run.tables.values() for name in score_names(rows[-1])]
    scores = sorted(dict.fromkeys(names), key=lambda name: _place(name, run))
    train, marks = run.tables.get("train", [{}]), run.marks("step")
    others = [name for name in train[-1] if name not in (*scores, *POSITION_COLUMNS)]
    charts = [
        Chart(
            name,
            [
                Line(split, colours[split], _points(rows, name), marks)
                for split, rows in run.tables.items()
            ],
            from_zero=name in others and name.startswith("lr"),
        )
        for name in (*scores, *others)
    ]
    speed = Chart(SPEED, [Line("train", COLOURS[0], speeds(train), marks)], from_zero=True)
    return _drawable([*charts, speed])


def of_several(runs: list[RunPage]) -> list[Chart]:
    """A chart for each split and metric, with a line for each run. The first get the colours."""
    runs = runs[:MAX_LINES]
    colours = COLOURS + [_OTHERS] * len(runs)
    # A step is not the same amount of work in batches of different sizes.
    batches = {tuple(run.batch_sizes) for run in runs if run.tables}
    axis = "step" if len(batches) == 1 else "examples"
    columns = dict.fromkeys(
        (split, name)
        for run in runs
        for split, rows in run.tables.items()
        for name in score_names(rows[-1])
    )
    charts = []
    for split, name in sorted(columns, key=lambda c: (_place(c[1], runs[0]), c[0] == "train")):
        lines = [
            Line(run.label, colour, _points(run.tables.get(split, []), name, axis), run.marks(axis))
            for run, colour in zip(runs, colours, strict=False)
        ]
        charts.append(Chart(f"{split} {name}", lines, axis))
    lines = [
        Line(run.label, colour, speeds(run.tables.get("train", []), axis), run.marks(axis))
        for run, colour in zip(runs, colours, strict=False)
    ]
    return _drawable([*charts, Chart(SPEED, lines, axis, from_zero=True)])


def speeds(rows: list[Row], axis: str = "step") -> list[tuple[float, float]]:
    """Between one row of the training log and the next."""
    return [
        (now[axis], (now["examples"] - then["examples"]) / (now["elapsed"] - then["elapsed"]))
        for then, now in pairwise(rows)
        if now["elapsed"] > then["elapsed"]
    ]


def thinned(points: list[tuple[float, float]]) -> np.ndarray:
    """The means of neighbouring points, so that a long run makes a small page."""
    array = np.array(points, float)
    array[~np.isfinite(array)] = np.nan  # a gap in the line
    parts = np.array_split(array, min(len(array), MAX_POINTS))
    return np.array([part.mean(axis=0) for part in parts])


def _points(rows: list[Row], name: str, axis: str = "step") -> list[tuple[float, float]]:
    return [(row[axis], row[name]) for row in rows if name in row]


def _place(name: str, run: RunPage) -> tuple[bool, bool]:
    return name != run.config.validation.metric, name != "loss"


def _drawable(charts: list[Chart]) -> list[Chart]:
    """A curve needs two finite points; a single one is in the tables already."""
    return [
        Chart(c.title, [line for line in c.lines if line.points], c.axis, c.from_zero)
        for c in charts
        if any(np.isfinite(line.points).all(axis=-1).sum() > 1 for line in c.lines)
    ]


def _tick(value: float) -> str:
    for size, letter in ((1e9, "G"), (1e6, "M")):
        if size <= abs(value) < 1e12:
            return f"{value / size:.5g}{letter}"
    return f"{value:,.6g}"
