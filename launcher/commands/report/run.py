"""All that the page shows of one run. A user's own command may have left very little."""

import shlex
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

from ringleader.cluster.run.course import describe
from ringleader.cluster.run.folder import RunFolder
from ringleader.cluster.run.records import AttemptRecord, RunRecord
from ringleader.cluster.run.saved_config import config_file
from ringleader.cluster.run.tables import Row, sample_rows
from ringleader.configs.keys import flattened
from ringleader.configs.loader import as_data, load
from ringleader.configs.reading.text import read_text
from ringleader.configs.schema import Config
from ringleader.configs.task_name import SCRIPT
from ringleader.launcher.commands.report import spelling
from ringleader.launcher.commands.report.attempts import (
    AttemptRow,
    TimeShare,
    as_shares,
    read_attempts,
    shares,
    step_shares,
)
from ringleader.launcher.commands.report.embedding import Sheet, excerpt, image, sheet
from ringleader.launcher.commands.report.gpus import GpuSection, read_gpus
from ringleader.launcher.summary import score_names

_ROWS = 5000  # of each table, evenly spread


@dataclass
class RunPage:
    folder: RunFolder
    status: dict[str, Any]
    config: Config
    tables: dict[str, list[Row]]  # by split, with train first and test last
    records: list[AttemptRecord]
    attempts: list[AttemptRow]
    label: str = ""

    @property
    def is_script(self) -> bool:
        return self.config.task == SCRIPT

    @property
    def task(self) -> str:
        return shlex.join(self.config.command) or Path(self.config.task).name

    @property
    def settings(self) -> dict[str, str]:
        """A script trains as it likes, so the defaults say nothing about it."""
        if self.is_script:
            return self.chosen_settings
        return _flat(as_data(self.config)) | {"amended": "; ".join(self.amendments)}

    @property
    def chosen_settings(self) -> dict[str, str]:
        usual = _flat(as_data(Config.model_validate({"name": "-", "task": "-"})))
        shown_above = ("name", "description", "task", "command")
        return {
            key: value
            for key, value in _flat(as_data(self.config)).items()
            if usual.get(key) != value and key not in shown_above
        }

    @property
    def amendments(self) -> list[str]:
        return [describe(amendment) for amendment in self.status["amendments"]]

    @property
    def batch_sizes(self) -> list[tuple[int, int]]:
        """Each with the step from which it holds."""
        amendments, key = self.status["amendments"], "train.batch_size"
        later = [(x["step"], x["settings"][key]) for x in amendments if key in x["settings"]]
        return [(0, self.config.train.batch_size), *later]

    def marks(self, axis: str) -> list[int]:
        """Where it was amended, in steps or examples."""
        steps = [amendment["step"] for amendment in self.status["amendments"]]
        stretches = list(pairwise([*self.batch_sizes, (max(steps, default=0), 0)]))
        examples = [
            sum(size * max(min(step, end) - start, 0) for (start, size), (end, _) in stretches)
            for step in steps
        ]
        return steps if axis == "step" else examples

    @property
    def config_text(self) -> str:
        return read_text(config_file(self.folder))

    @property
    def time(self) -> list[TimeShare]:
        seconds = self.status["seconds"]
        return as_shares(seconds) if seconds else shares(self.records)

    @property
    def step_time(self) -> list[TimeShare]:
        return step_shares(self.records) if self.status["seconds"] else []

    @property
    def gpus(self) -> GpuSection | None:
        return read_gpus(self.status["gpus"]) if self.status["gpus"] else None

    @property
    def seconds(self) -> float:
        if seconds := self.status["seconds"]:
            return float(sum(seconds.values()))
        return sum(attempt.seconds for attempt in self.attempts)

    @property
    def scores(self) -> Sheet | None:
        """Each split's last row, and the row that was the best."""
        best, rows = self.status["best"], []
        deciding = (self.config.validation.splits or ["validation"])[0]
        deciding = "train-scores" if deciding == "train" else deciding
        for split, table in self.tables.items():
            if best and split == deciding:
                rows += [(f"{split}, best", row) for row in table if row["step"] == best["step"]]
            rows.append((f"{split}, last", table[-1]))
        names = list(dict.fromkeys(name for _, row in rows for name in score_names(row)))
        columns = ["step", *names]
        cells = [[name, *(row.get(column) for column in columns)] for name, row in rows]
        return Sheet(["", *columns], cells) if rows else None

    @property
    def evaluations(self) -> dict[str, Sheet]:
        paths = sorted(self.folder.evaluations.glob("*/scores.csv"))
        return {path.parent.name: sheet(path) for path in paths}

    @property
    def pictures(self) -> list[tuple[str, int, str | None]]:
        return [(name, step, image(path)) for name, step, path in self._newest("png")]

    @property
    def texts(self) -> list[tuple[str, int, str]]:
        return [(name, step, excerpt(path)) for name, step, path in self._newest("txt")]

    def _newest(self, suffix: str) -> list[tuple[str, int, Path]]:
        """The newest file of each name among the pictures, with its step."""
        paths = sorted(self.folder.pictures.glob(f"step-*/*.{suffix}"))
        newest = {path.stem: path for path in paths if path.parent.name[5:].isdecimal()}
        return [(name, int(path.parent.name[5:]), path) for name, path in newest.items()]


def read_run(status: dict[str, Any]) -> RunPage:
    folder = RunFolder.at(status["path"])
    fit = folder.fit(status["fit"])
    record = RunRecord.read_if_whole(fit.record)
    best = status["best"]["step"] if status["best"] else None
    splits = sorted(status["metrics"], key=lambda name: (name != "train", name == "test"))
    return RunPage(
        folder,
        status,
        load(config_file(fit)).config,
        {split: rows for split in splits if (rows := sample_rows(fit.table(split), _ROWS, best))},
        record.attempts if record else [],
        read_attempts(folder, status["state"] in ("pending", "running")),
    )


def _flat(data: dict[str, Any]) -> dict[str, str]:
    return {key: spelling.setting(value) for key, value in flattened(data).items()}
