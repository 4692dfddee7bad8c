"""From `key=a,b,c ...` to the points of a sweep, each an ordinary training job."""

import hashlib
import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path

from ringleader.cluster.run.folder import RunFolder
from ringleader.configs.errors import UsageError
from ringleader.configs.keys import is_mathematics
from ringleader.configs.loader import resolved_text
from ringleader.launcher.commands.sweep.ranges import Axis, Range, draw, refuse_range_in_list
from ringleader.launcher.jobs.job import Job, training_job
from ringleader.launcher.target import as_overrides

MAX_POINTS = 1000  # Slurm's default limit for one job array

# A quote opens text only where YAML would let it, so that an apostrophe stays an apostrophe.
_TOKEN = re.compile(r"""(?:^|(?<=[\[{,:]))\s*(?:"(?:\\.|[^"\\])*"|'(?:''|[^'])*')|[\[\]{},]""")
_MAX_NAME = 60  # what a folder keeps of a name


@dataclass(frozen=True)
class Point:
    settings: tuple[str, ...]  # its own value of each swept key, as overrides
    job: Job

    @property
    def label(self) -> str:
        return " ".join(self.settings) or self.job.loaded.config.name


def split_values(text: str) -> list[str]:
    """Split at the commas that are outside brackets and quotes."""
    values, start, depth = [], 0, 0
    for token in _TOKEN.finditer(text):
        if token[0] in ("[", "{"):
            depth += 1
        elif token[0] in ("]", "}"):
            depth = max(0, depth - 1)
        elif token[0] == "," and not depth:
            values.append(text[start : token.start()].strip())
            start = token.end()
    return [*values, text[start:].strip()]


def make_points(
    config: str,
    arguments: Sequence[str],
    fixed: Sequence[str],
    root: Path | None,
    random: int | None = None,
) -> list[Point]:
    """So many `random` combinations, or all of them. `fixed` overrides are never split."""
    axes = _read_axes(arguments)
    swept = [key for key, axis in axes.items() if isinstance(axis, Range) or axis[1:]]
    points = []
    for values in draw(axes, random) if random else _grid(axes):
        settings = {key: f"{key}={value}" for key, value in zip(axes, values, strict=True)}
        own, choice = tuple(settings[key] for key in swept), settings.values()
        try:
            points.append(Point(own, training_job(config, [*choice, *fixed], None)))
        except UsageError as error:
            raise UsageError(f"{error}\n  in the point {' '.join(own)}" if own else error) from None
    _refuse_repeats(points, lambda job: resolved_text(job.loaded.config))
    sharing = defaultdict(list)
    for point in points:
        sharing[point.job.folder].append(point)

    def apart(point: Point) -> list[str]:
        if random:  # a later draw may share the folder, and must not rename this one
            return [s for s in point.settings if not _decides_folder(s.partition("=")[0])]
        sharers = sharing[point.job.folder]
        return [s for s in point.settings if any(s not in other.settings for other in sharers)]

    points = [_finished(point, apart(point), root) for point in points]
    _refuse_repeats(points, lambda job: str(job.folder.path))
    return points


def _read_axes(arguments: Sequence[str]) -> dict[str, Axis]:
    axes: dict[str, Axis] = {}
    for argument in arguments:
        key, equals, text = argument.partition("=")
        key, values = key.strip(), split_values(text)
        if not equals:
            raise UsageError(f"{argument!r} is not a setting with its values, such as seed=1,2,3")
        if key in axes:
            raise UsageError(f"{key} is given twice; list all its values at once, as {key}=a,b")
        if values[1:] and "" in values:
            raise UsageError(
                f"{argument} has an empty value; leave no space after a comma, and write null "
                'or "" where you mean nothing'
            )
        if not (span := Range.read(key, text)):
            refuse_range_in_list(key, values)
        axes[key] = span or values
    return axes


def _grid(axes: dict[str, Axis]) -> Iterable[tuple[str, ...]]:
    """The last key turns fastest."""
    lists = []
    for key, axis in axes.items():
        if isinstance(axis, Range):
            raise UsageError(f"{key} has a range; say how many points to draw, as with --random 20")
        lists.append(axis)
    if (size := math.prod(map(len, lists))) > MAX_POINTS:
        raise UsageError(
            f"this grid has {size:,} points, and a sweep may have {MAX_POINTS:,}; --random N "
            "draws some of them"
        )
    return product(*lists)


def _decides_folder(key: str) -> bool:
    """Whether every value of the setting gives `run` another folder."""
    return key.partition(".")[0] in ("name", "task", "command") or is_mathematics(key)


def _refuse_repeats(points: list[Point], identity: Callable[[Job], str]) -> None:
    seen: dict[str, Point] = {}
    for point in points:
        first = seen.setdefault(identity(point.job), point)
        if first is not point:
            raise UsageError(f"{first.label} and {point.label} are the same point; drop one value")


def _finished(point: Point, apart: list[str], root: Path | None) -> Point:
    """Describe the point, and name it by the settings that the hash would not tell `apart`."""
    config, added = point.job.loaded.config, {}
    if point.settings:
        added["description"] = ": ".join(filter(None, (config.description, point.label)))
    if apart:
        added["name"] = _name_apart(config.name, "-".join(apart))
    source, *typed = point.job.source
    job = training_job(source, [*typed, *as_overrides(added)], None)
    if root is not None:
        job = replace(job, folder=RunFolder.at(root / job.folder.path.name))
    return replace(point, job=job)


def _name_apart(name: str, settings: str) -> str:
    """A folder's name is short and plain, so a digest stands in for what it would lose."""
    plain = f"{name}-{settings}".replace(" ", "_")
    if len(plain) <= _MAX_NAME and re.fullmatch(r"[\w.+=-]*\w", plain):
        return plain
    return f"{name[:40]}-{hashlib.sha256(f'{name} {settings}'.encode()).hexdigest()[:8]}"
