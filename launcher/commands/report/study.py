"""A scaling study's folder, as `ringleader scale` leaves it."""

from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path

from ringleader.cluster.run.json_record import Record
from ringleader.launcher.commands.report.embedding import Sheet, image, sheet


class _Findings(Record):
    name: str
    mode: str
    summary: list[str] = []


@dataclass(frozen=True)
class StudyPage:
    name: str
    mode: str
    summary: list[str]
    table: Sheet | None
    plot: str | None


def is_study(folder: Path) -> bool:
    return (folder / "scaling.json").is_file()


def read_study(folder: Path) -> StudyPage:
    found, table = _Findings.read(folder / "scaling.json"), folder / "scaling.csv"
    assert found is not None
    sizes = _turned(sheet(table)) if table.is_file() else None
    return StudyPage(found.name, found.mode, found.summary, sizes, image(folder / "scaling.png"))


def _turned(table: Sheet) -> Sheet:
    """A study has few sizes and many figures, so each size becomes a column."""
    names = [name.replace("_", " ") for name in table.columns]
    heading, *rows = map(list, zip_longest(names, *table.rows, fillvalue=""))
    return Sheet(list(map(str, heading)), [row for row in rows if set(row[1:]) != {""}])
