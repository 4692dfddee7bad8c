"""Several runs side by side: the settings in which they differ, and their scores."""

from dataclasses import dataclass

from ringleader.launcher.commands.report.run import RunPage
from ringleader.launcher.summary import score_names

_BESIDE_SCORES = 4  # more differing settings than this get a table of their own
_SCORE_COLUMNS = 4


@dataclass(frozen=True)
class Comparison:
    differences: dict[str, list[str]]  # by key, each run's value
    scores: dict[str, list[float | None]]  # by split and metric, each run's last

    @property
    def is_narrow(self) -> bool:
        cells = (cell for values in self.differences.values() for cell in values)
        return len(self.differences) <= _BESIDE_SCORES and all(len(cell) <= 32 for cell in cells)


def compare(runs: list[RunPage]) -> Comparison:
    settings = [{"task": ""} | run.settings | {"task": run.task} for run in runs]
    keys = dict.fromkeys(key for own in settings for key in own)
    values = {key: [own.get(key, "") for own in settings] for key in keys}
    differences = {
        key: each
        for key, each in values.items()
        if len({*each}) > 1 and key not in ("name", "description", "command")
    }
    last = [
        {
            (split, name): rows[-1][name]
            for split, rows in run.tables.items()
            for name in score_names(rows[-1])
        }
        for run in runs
    ]
    deciding = {run.config.validation.metric for run in runs if run.tables}
    columns = sorted(
        dict.fromkeys(column for own in last for column in own),
        key=lambda column: (column[0] == "train", column[1] not in deciding, column[1] != "loss"),
    )
    scores = {" ".join(c): [own.get(c) for own in last] for c in columns[:_SCORE_COLUMNS]}
    return Comparison(differences, scores)
