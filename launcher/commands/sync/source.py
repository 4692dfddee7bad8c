"""What a run folder has for a tracker, at one moment. It is only ever read."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import BaseModel
from xxhash import xxh3_64_hexdigest

from ringleader.cluster.protocol import Exit
from ringleader.cluster.run.folder import RunFolder, steps_among
from ringleader.cluster.run.history import History, read_history
from ringleader.cluster.run.ownership import own_tables
from ringleader.cluster.run.records import AttemptRecord
from ringleader.cluster.run.saved_config import read_config
from ringleader.cluster.run.tables import POSITION_COLUMNS, Row, read_rows
from ringleader.configs.errors import UsageError
from ringleader.configs.keys import flattened
from ringleader.configs.schema import Config
from ringleader.configs.task_name import SCRIPT

LIVE = ("pending", "running")

_OF_THE_RUN = ("path", "description", "git_commit")
_OF_THE_LATEST_FIT = (
    *("state", "step", "stop_reason", "best", "amendments", "attempts", "world_size", "job_id"),
    *("examples_per_second", "steps_redone", "goodput", "weights_sha256"),
)


class Extent(BaseModel):
    """How much of a run is meant: its tables and pictures from the start up to here."""

    rows: dict[str, int] = {}  # by split
    digest: str = ""  # of those rows, without their timings
    curves: int = 0  # how many they make
    step: int = -1  # their last
    course: str = ""  # a digest of the amendments before that
    picture_step: int = -1
    pictures: int = 0


class Picture(NamedTuple):
    """Or a text, which is kept in the same way."""

    step: int
    path: Path

    @property
    def is_text(self) -> bool:
        return self.path.suffix == ".txt"


@dataclass(frozen=True)
class SourceRun:
    """A task's run, or one `fit` of a script."""

    key: str  # the same wherever the folder is moved, and another after --fresh
    name: str
    started: float
    attempts: dict[str, int]  # the step that each reached, by launch
    launches: list[str]  # all that the folder knows of, in order
    config: Config
    outcome: dict[str, Any]
    tables: dict[str, list[Row]]
    pictures: list[Picture]

    @property
    def is_live(self) -> bool:
        return self.outcome["state"] in LIVE

    @property
    def reached(self) -> tuple[str, int]:
        """The last attempt's launch and step."""
        return next(reversed(self.attempts.items()), ("", 0))

    def passed(self, launch: str, step: int) -> tuple[int, int] | None:
        """When this folder was there, for sorting. None if only a copy of it has been."""
        order = ["", *self.launches]
        known = launch in order and step <= self.attempts.get(launch, step)
        return (order.index(launch), step) if known else None

    @property
    def settings(self) -> dict[str, Any]:
        """A script trains as it likes, so the defaults say nothing about it."""
        return self.chosen if self.config.task == SCRIPT else self._settings(False)

    @property
    def chosen(self) -> dict[str, Any]:
        """The settings that are not at their defaults."""
        return self._settings(True)

    def whole(self, sent: Extent) -> Extent:
        # A picture waits for a row that vouches for it: a rollback that takes the picture away
        # then changes the rows too. So pictures that the user deletes can stay in the tracker.
        vouched = self._logged - 1 if self.is_live else self._logged
        rows = {split: len(rows) for split, rows in self.tables.items()}
        return self._extent(rows, max(sent.picture_step, vouched))

    def continues(self, sent: Extent) -> bool:
        """Whether all that is new comes after what was sent."""
        now = self._extent(sent.rows, sent.picture_step)
        return now.digest == sent.digest and now.pictures <= sent.pictures

    def may_continue(self, sent: Extent) -> bool:
        """Whether it is doing sent steps again, with no known reason for them to differ."""
        return self.is_live and self._logged <= sent.step and self._course(sent.step) == sent.course

    def rows_after(self, sent: Extent) -> list[tuple[str, Row]]:
        tables = self.tables.items()
        rows = [(split, row) for split, rows in tables for row in rows[sent.rows.get(split, 0) :]]
        return sorted(rows, key=lambda pair: pair[1]["step"])

    def pictures_between(self, sent: Extent, end: Extent) -> list[Picture]:
        return [x for x in self.pictures if sent.picture_step < x.step <= end.picture_step]

    @property
    def _logged(self) -> int:
        return int(self.tables["train"][-1]["step"]) if "train" in self.tables else -1

    def _settings(self, chosen: bool) -> dict[str, Any]:
        return flattened(
            self.config.model_dump(mode="json", by_alias=True, exclude_defaults=chosen)
        )

    def _course(self, step: int) -> str:
        return digest([x for x in self.outcome.get("amendments", []) if x["step"] < step])

    def _extent(self, rows: dict[str, int], picture_step: int) -> Extent:
        meant = [(x, row) for x in rows for row in self.tables.get(x, [])[: rows[x]]]
        # Not by column, since a table gains those as it goes.
        cells = [(x, _without_timings(row)) for x, row in meant]
        step = max((int(row["step"]) for _, row in meant), default=-1)
        return Extent(
            rows=rows,
            digest=digest(cells) if rows else "",
            curves=len({(x, y) for x, row in meant for y in row if y not in POSITION_COLUMNS}),
            step=step,
            course=self._course(step),
            picture_step=picture_step,
            pictures=sum(picture.step <= picture_step for picture in self.pictures),
        )


def _without_timings(row: Row) -> list[tuple[str, float]]:
    """What a step gives again when it is redone."""
    return sorted(x for x in row.items() if x[0] != "elapsed" and not x[0].endswith("_per_second"))


def digest(value: object) -> str:
    return xxh3_64_hexdigest(ascii(value).encode())


def read_sources(status: dict[str, Any]) -> Iterator[SourceRun]:
    """`status` is from before the tables are read, so those of an ended run are complete."""
    folder = RunFolder.at(status["path"])
    history = read_history(folder)
    if not (origin := _origin(history)):
        return
    for number, attempts in enumerate(history.fits or [[]], 1):
        fit = folder.fit(number)
        _, config, warning = read_config(fit)
        if config is None:
            raise UsageError(warning or f"{fit.config} is missing")
        yield SourceRun(
            key=digest((*origin, number)),
            name=folder.path.name + f" fit {number}" * (number > 1),
            started=origin[1],
            attempts={attempt.launch: attempt.step for attempt in attempts},
            launches=history.names,
            config=config,
            outcome=_outcome(status, number, attempts),
            tables={path.stem: rows for path in own_tables(fit) if (rows := read_rows(path))},
            pictures=_pictures(fit),
        )


def _origin(history: History) -> tuple[str, float] | None:
    """What first began in the folder, and when. A name alone may be that of other runs too."""
    began = [(job.id, job.created) for job in history.jobs[:1]]
    began += [(fit[0].launch, fit[0].started) for fit in history.fits[:1]]
    return min(began, key=lambda pair: history.names.index(pair[0]), default=None)


def _outcome(status: dict[str, Any], fit: int, attempts: list[AttemptRecord]) -> dict[str, Any]:
    outcome = {name: status[name] for name in _OF_THE_RUN}
    if fit == status["fit"] or not attempts:
        outcome |= {name: status.get(name) for name in _OF_THE_LATEST_FIT}
        outcome["failure"] = status["failure"] and status["failure"]["cause"]
    else:
        state = "finished" if attempts[-1].exit == Exit.FINISHED else "stopped"
        outcome |= {"state": state, "step": attempts[-1].step}
    return {
        name: value for name, value in flattened(outcome).items() if value not in (None, "", [])
    }


def _pictures(folder: RunFolder) -> list[Picture]:
    paths = [x for x in folder.pictures.glob("step-*/[!.]*") if x.suffix in (".png", ".txt")]
    return sorted(Picture(step, path) for path in paths for step in steps_among([path.parent.name]))
