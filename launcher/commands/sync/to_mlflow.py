"""Runs in MLflow. Only the mathematics are parameters, since those cannot be changed."""

import json
import os
import re
import shutil
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, Run, RunTag
from mlflow.utils.validation import MAX_ENTITY_KEY_LENGTH, MAX_PARAM_VAL_LENGTH

from ringleader.cluster.run.tables import POSITION_COLUMNS, Row
from ringleader.configs.errors import UsageError
from ringleader.configs.keys import is_mathematics
from ringleader.configs.loader import resolved_text
from ringleader.launcher.commands.sync.source import LIVE, Picture, SourceRun, digest
from ringleader.launcher.commands.sync.tracker import (
    DEFAULT_PROJECT,
    SUPERSEDED,
    Copy,
    Mark,
    without_password,
)
from ringleader.launcher.messages import tell

_OURS = "ringleader."
_KEY, _MARK = "ringleader.sync.key", "ringleader.sync.mark"
_OUR_FILE = re.compile(r"config\.yaml|(pictures|texts)/[^/]+/step-\d+\.(png|txt)")
_STATUS = {
    "pending": "SCHEDULED",
    "running": "RUNNING",
    "stopped": "KILLED",
    "finished": "FINISHED",
    "failed": "FAILED",
}


class Mlflow:
    def __init__(self) -> None:
        self._client = client = MlflowClient()
        if number := os.environ.get("MLFLOW_EXPERIMENT_ID"):
            found = client.get_experiment(number)
        else:
            name = os.environ.get("MLFLOW_EXPERIMENT_NAME") or DEFAULT_PROJECT
            named = client.get_experiment_by_name(name)
            found = named or client.get_experiment(client.create_experiment(name))
        if found.lifecycle_stage != "active":
            raise UsageError(
                f"MLflow's experiment {found.name} has been deleted; restore it, or name another "
                "in MLFLOW_EXPERIMENT_NAME"
            )
        self._experiment = found.experiment_id
        self.destination = f"experiment {found.name} at {_address(client)}"

    def find(self, key: str) -> list[Copy]:
        runs = self._client.search_runs([self._experiment], f"tags.`{_KEY}` = '{key}'")
        return [
            _MlflowRun(self._client, run) for run in sorted(runs, key=lambda run: run.info.run_id)
        ]

    def create(self, source: SourceRun, replaced: Copy | None) -> Copy:
        tags = {"mlflow.runName": _text(source.name), "mlflow.source.name": "ringleader"}
        if isinstance(replaced, _MlflowRun):
            old = self._client.get_run(replaced.id).data.tags
            tags |= {name: value for name, value in old.items() if not name.startswith(_OURS)}
        tags |= {_KEY: source.key, _MARK: Mark(reached=source.reached).model_dump_json()}
        run = self._client.create_run(self._experiment, int(source.started * 1000), tags)
        return _MlflowRun(self._client, run)


class _MlflowRun:
    def __init__(self, client: MlflowClient, run: Run) -> None:
        self._client, self.id = client, run.info.run_id
        self._experiment = run.info.experiment_id
        self._params: dict[str, str] = dict(run.data.params)
        tags = run.data.tags
        self._tags = {x: tags[x] for x in tags if x.startswith(_OURS) and x not in (_KEY, _MARK)}
        self._interrupted = False
        self.mark = Mark.model_validate_json(run.data.tags[_MARK])

    @property
    def place(self) -> str:
        if (address := _address(self._client)).startswith("http"):
            return f"{address.rstrip('/')}/#/experiments/{self._experiment}/runs/{self.id}"
        return f"run {self.id}"

    def obstacle(self, source: SourceRun) -> str | None:
        now = _params(source)
        changed = [name for name in now if self._params.get(name, now[name]) != now[name]]
        return f"MLflow cannot change the parameter {changed[0]}" if changed else None

    def note(self, mark: Mark) -> None:
        self._client.set_tag(self.id, _MARK, mark.model_dump_json(), synchronous=True)
        self._interrupted, self.mark = self.mark.begun != self.mark.done, mark

    def add_rows(self, source: SourceRun, rows: list[tuple[str, Row]]) -> None:
        names = self._client.get_run(self.id).data.metrics if self._interrupted else ()
        held = {(x, y.step) for x in names for y in self._client.get_metric_history(self.id, x)}
        metrics = [
            Metric(name, value, _time(source, row), int(row["step"]))
            for split, row in rows
            for column, value in row.items()
            if (name := _metric(split, column)) and (name, row["step"]) not in held
        ]
        self._client.log_batch(self.id, metrics, synchronous=True)

    def add_picture(self, picture: Picture) -> None:
        # log_image would make a new file each time that it is sent.
        path = picture.path
        kind = "texts" if picture.is_text else "pictures"
        with TemporaryDirectory() as place:
            renamed = shutil.copyfile(path, Path(place, path.parent.name + path.suffix))
            self._client.log_artifact(self.id, str(renamed), f"{kind}/{_name(path.stem)}")

    def describe(self, source: SourceRun) -> None:
        self._client.log_text(self.id, resolved_text(source.config), "config.yaml")
        params = _params(source)
        free = {f"config.{x}": value for x, value in source.chosen.items() if not is_mathematics(x)}
        tags = {_name(_OURS + x): _text(value) for x, value in (source.outcome | free).items()}
        self._client.log_batch(
            self.id,
            params=[Param(*x) for x in params.items() if x not in self._params.items()],
            tags=[RunTag(*x) for x in tags.items() if x not in self._tags.items()],
            synchronous=True,
        )
        for name in self._tags.keys() - tags.keys():
            self._client.delete_tag(self.id, name)
        self._params, self._tags = self._params | params, tags
        status = _STATUS[source.outcome["state"]]
        if source.is_live:
            self._client.update_run(self.id, status)
        else:
            ends = [_time(source, rows[-1]) for rows in source.tables.values()]
            self._client.set_terminated(self.id, status, max(ends, default=_time(source, {})))

    def close(self) -> None:
        pass

    def retire(self, source: SourceRun) -> bool:
        run = self._client.get_run(self.id)
        links = (run.inputs, run.outputs)  # to datasets and models
        if not (
            len(run.data.metrics.keys() - POSITION_COLUMNS) > self.mark.begun.curves
            or run.data.params.keys() - _params(source).keys()
            or any(any(each.to_dictionary().values()) for each in links if each)
            or not all(map(_OUR_FILE.fullmatch, self._files()))
        ):
            self._client.delete_run(self.id)
            return False
        if run.info.status in map(_STATUS.get, LIVE):
            self._client.set_terminated(self.id, _STATUS["stopped"])
        self._client.update_run(self.id, name=f"{run.info.run_name} ({SUPERSEDED})")
        self._client.set_tag(self.id, f"{_OURS}state", SUPERSEDED, synchronous=True)
        self._client.delete_tag(self.id, _KEY)
        return True

    def _files(self, folder: str | None = None) -> Iterator[str]:
        for file in self._client.list_artifacts(self.id, folder):
            yield from self._files(file.path) if file.is_dir else [file.path]


def _address(client: MlflowClient) -> str:
    return without_password(client.tracking_uri.partition("?")[0])


def _time(source: SourceRun, row: Row) -> int:
    return int((source.started + row.get("elapsed", 0)) * 1000)


def _params(source: SourceRun) -> dict[str, str]:
    return {_name(x): _text(value) for x, value in source.settings.items() if is_mathematics(x)}


def _metric(split: str, column: str) -> str | None:
    if column in POSITION_COLUMNS:
        return column if split == "train" and column != "step" else None
    return _name(f"{split}/{column}")


@cache
def _name(name: str) -> str:
    """One that MLflow takes. Names that differ still do."""
    plain = re.sub(r"[^\w.\- /]", "_", name)
    if any(part in ("", ".") or part.startswith("..") for part in plain.split("/")):
        plain = re.sub(r"[./]", "_", plain)
    if plain == name and len(name) <= MAX_ENTITY_KEY_LENGTH:
        return name
    plain = f"{plain[: MAX_ENTITY_KEY_LENGTH - 7]}-{digest(name)[:6]}"
    tell(f"warning: MLflow does not take the name {name}, so it is {plain} there")
    return plain


def _text(value: Any) -> str:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    text = text.encode(errors="replace").decode()
    return text if len(text) <= MAX_PARAM_VAL_LENGTH else f"{text[: MAX_PARAM_VAL_LENGTH - 3]}..."
