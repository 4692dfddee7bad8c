"""Runs in Weights & Biases, on its server or in its offline folders.

W&B's own step must rise with every call, while a step's rows and pictures appear one by one. So it
only counts the calls, and the charts go by `step`.
"""

import html
import secrets
import shutil
from pathlib import Path
from typing import Any

import wandb
from PIL import UnidentifiedImageError
from pydantic import BaseModel

from ringleader.cluster.files import write_atomically
from ringleader.cluster.run.tables import POSITION_COLUMNS, Row
from ringleader.configs.errors import UsageError
from ringleader.launcher.commands.sync.source import Extent, Picture, SourceRun, digest
from ringleader.launcher.commands.sync.tracker import DEFAULT_PROJECT, SUPERSEDED, Copy, Mark
from ringleader.launcher.messages import tell

_KEY, _ENTRY = "ringleader_key", "ringleader_sync"  # in the config, and in the summary
_OURS = "ringleader/"
_SETTINGS: dict[str, Any] = {
    "silent": True,
    "console": "off",
    # These would describe the machine that syncs, and not those that trained.
    "x_disable_stats": True,
    "x_disable_meta": True,
    "x_disable_machine_info": True,
    "x_save_requirements": False,
    "disable_git": True,
    "disable_code": True,
    "save_code": False,
}


class _Entry(BaseModel):
    id: str
    calls: int = 0  # of `log`
    outcome: list[str] = []  # its names
    mark: Mark = Mark()


class Wandb:
    def __init__(self) -> None:
        self._settings = settings = wandb.setup(wandb.Settings(**_SETTINGS)).settings
        if settings.mode not in ("online", "run", "offline", "dryrun"):
            raise UsageError(f"W&B's mode is {settings.mode}; set WANDB_MODE to online or offline")
        self.api: Any = wandb.Api() if settings.mode in ("online", "run") else None
        self.entity = settings.entity or (self.api.default_entity if self.api else None)
        self.project = settings.project or DEFAULT_PROJECT
        self.folder = Path(settings.wandb_dir).absolute()
        self.path = "/".join(filter(None, (self.entity, self.project)))
        self.destination = (
            f"project {self.path} at {settings.base_url}"
            if self.api
            else f"project {self.path}, offline in {self.folder}; `wandb sync` uploads from there"
        )

    def find(self, key: str) -> list[Copy]:
        if not self.api:
            paths = sorted(self.entry_file(key).parent.glob(f"{key}-*.json"))
            return [
                _WandbRun(self, _Entry.model_validate_json(path.read_bytes())) for path in paths
            ]
        self.api.flush()
        try:
            runs = list(self.api.runs(self.path, {f"config.{_KEY}": key}, lazy=False))
        except ValueError as error:
            if "Could not find project" not in str(error):
                raise
            return []  # its first run makes it
        return [
            _WandbRun(self, _entry_on_server(run)) for run in runs if SUPERSEDED not in run.tags
        ]

    def create(self, source: SourceRun, replaced: Copy | None) -> Copy:
        name = f"{source.key}-{secrets.token_hex(3)}"  # a deleted run's cannot be used again
        run = _WandbRun(self, _Entry(id=name, mark=Mark(reached=source.reached)))
        labels = {"name": source.name, "group": source.config.name[:128]}
        labels |= {"notes": source.config.description} if source.config.description else {}
        if self.api and isinstance(replaced, _WandbRun):
            old = replaced.on_server()
            labels |= {"name": old.name, "notes": old.notes, "tags": old.tags}
        run.save_entry()
        run.open(**labels)
        return run

    def entry_file(self, run: str) -> Path:
        """Offline there is nobody to ask. It is outside the run's folders, for `wandb clean`."""
        return self.folder / "ringleader" / digest(self.path) / f"{run}.json"


class _WandbRun:
    def __init__(self, tracker: Wandb, entry: _Entry) -> None:
        self._tracker, self._entry, self.mark = tracker, entry, entry.mark
        self._run: Any = None
        self._exit_code = 0

    @property
    def place(self) -> str:
        return (self._run and self._tracker.api and self._run.url) or f"run {self._entry.id}"

    def open(self, **labels: Any) -> None:
        self._run = wandb.init(
            entity=self._tracker.entity,
            project=self._tracker.project,
            id=self._entry.id,
            resume="allow",
            reinit="create_new",
            config={_KEY: self._entry.id.partition("-")[0]},
            **labels,
        )
        self._run.define_metric("step")
        self._run.define_metric("*", step_metric="step")

    def obstacle(self, source: SourceRun) -> str | None:
        return "the last sync was interrupted" if self.mark.begun != self.mark.done else None

    def note(self, mark: Mark) -> None:
        if self._run is None:
            self.open()
        self.mark = self._entry.mark = mark
        self._run.summary[_ENTRY] = self._entry.model_dump_json()
        if mark.begun != mark.done:  # the rows are on the disk only once the run is closed
            self.save_entry()

    def add_rows(self, source: SourceRun, rows: list[tuple[str, Row]]) -> None:
        for split, row in rows:
            self._log({x if x in POSITION_COLUMNS else f"{split}/{x}": row[x] for x in row})

    def add_picture(self, picture: Picture) -> None:
        step, name = picture.step, picture.path.stem
        if picture.is_text:
            text = html.escape(picture.path.read_text("utf-8", "replace"))
            page = f"<p>step {step}</p><pre style='white-space: pre-wrap'>{text}</pre>"
            self._log({"step": step, f"texts/{name}": wandb.Html(page, data_is_not_path=True)})
            return
        try:
            image = wandb.Image(picture.path, caption=f"step {step}")
        except UnidentifiedImageError:
            tell(f"warning: {picture.path} is left out, since it is no picture")
        else:
            self._log({"step": step, f"pictures/{name}": image})

    def describe(self, source: SourceRun) -> None:
        self._run.config.update(source.settings, allow_val_change=True)
        outcome = dict.fromkeys(self._entry.outcome) | source.outcome
        self._run.summary.update({_OURS + name: value for name, value in outcome.items()})
        self._entry.outcome = list(source.outcome)
        self._exit_code = int(source.outcome["state"] == "failed")

    def close(self) -> None:
        if run := self._run:
            self._run = None
            run.finish(self._exit_code)
            self.save_entry()

    def retire(self, source: SourceRun) -> bool:
        tracker, name = self._tracker, self._entry.id
        if tracker.api:  # there is no telling which files, artifacts and reports need it
            run = self.on_server()
            run.name, run.tags = f"{run.name} ({SUPERSEDED})", [*run.tags, SUPERSEDED]
            run.update()
            return True
        for folder in tracker.folder.glob(f"offline-run-*-{name}*"):
            shutil.rmtree(folder)
        tracker.entry_file(name).unlink()
        tell(f"warning: if you have uploaded W&B's offline run {name}, delete it on the server")
        return False

    def on_server(self) -> Any:
        self._tracker.api.flush()
        return self._tracker.api.run(f"{self._tracker.path}/{self._entry.id}")

    def save_entry(self) -> None:
        if not self._tracker.api:
            path = self._tracker.entry_file(self._entry.id)
            write_atomically(path, self._entry.model_dump_json())

    def _log(self, values: dict[str, Any]) -> None:
        # An offline run cannot ask where the one before it ended. On a server the user may have
        # logged too, and a step that has been passed is dropped without a word.
        self._run.log(values, step=None if self._tracker.api else self._entry.calls, commit=True)
        self._entry.calls += 1


def _entry_on_server(run: Any) -> _Entry:
    saved = run.summary.get(_ENTRY)
    entry = _Entry.model_validate_json(saved) if saved else _Entry(id=run.id)
    if run.state not in ("finished", "failed"):  # its sync was killed
        entry.mark.facts = ""
        if run.history_line_count != entry.calls:  # the summary and the history travel apart
            entry.mark.done = Extent()
    return entry
