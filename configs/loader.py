"""From a config file, what it extends, the user's defaults and overrides to one checked Config."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from string import Template
from typing import Any

from platformdirs import user_config_path

from ringleader.configs.errors import UsageError, suggestion
from ringleader.configs.identity import folder_name
from ringleader.configs.reading.document import (
    MAX_DEPTH,
    Document,
    Key,
    dump,
    read_document,
    read_value,
)
from ringleader.configs.reading.extends import read_chain
from ringleader.configs.reading.validation import validate
from ringleader.configs.schedules import COMMON_KEYS
from ringleader.configs.schema import Config, UserDefaults
from ringleader.configs.task_name import BUILT_IN, SCRIPT, TaskName

SHIPPED = Path(__file__).parent


@dataclass(frozen=True)
class Loaded:
    config: Config
    document: Document  # for errors found later, such as in the task's params
    runs: Path

    @property
    def default_folder(self) -> Path:
        return self.runs / folder_name(self.config)

    def check_task_file(self) -> None:
        task = TaskName.parse(self.config.task)
        if self.config.task == SCRIPT:
            message = "this needs a task, and a script has none; `run -- COMMAND` starts a script"
            raise self.document.error(("task",), message)
        if task.is_file and not os.path.isfile(task.location):
            raise self.document.error(("task",), f"there is no file {task.location}")

    def check_ranks(self, ranks: int) -> None:
        if self.config.train.batch_size < ranks:
            message = f"the batch is global, and {ranks} ranks need at least {ranks} examples"
            raise self.document.error(("train", "batch_size"), message)


def load(reference: str | Path, overrides: Sequence[str] = ()) -> Loaded:
    """Load a config by path or shipped name, with `key=value` overrides."""
    path = _find(str(reference), Path())
    written = _read_with_bases(path)
    document, runs = user_defaults()
    document.data["name"] = path.stem
    typed = Document()
    for override in overrides:
        _merge(typed, _read_override(override))
    _anchor_task(typed, Path())
    _merge(document, written)
    _extend(document, typed)
    config = validate(Config, document)
    try:
        TaskName.parse(config.task)
    except ValueError as error:
        raise document.error(("task",), str(error)) from None
    for name in config.resources.stage:
        if name not in config.paths:
            hint = suggestion(name, config.paths) if config.paths else "the config has none"
            message = f"{name!r} is not the name of one of `paths`; {hint}"
            raise document.error(("resources", "stage"), message)
    return Loaded(config, document, runs)


def as_data(config: Config) -> dict[str, Any]:
    return config.model_dump(mode="json", by_alias=True)


def resolved_text(config: Config) -> str:
    """The config with every setting spelt out. Loading it gives the same config."""
    return dump(as_data(config))


def shipped_names() -> list[str]:
    return sorted(path.stem for path in SHIPPED.glob("*.yaml"))


def user_defaults() -> tuple[Document, Path]:
    """The resources in the per-user file, and the root of the run folders."""
    path = user_config_path("ringleader") / "defaults.yaml"
    if not path.is_file():
        return Document(), Path("runs")
    document = read_document(path)
    runs = validate(UserDefaults, document).runs
    document.data.pop("runs", None)
    try:
        return document, expand_path(runs)
    except KeyError as error:
        raise document.error(("runs",), f"the variable ${error.args[0]} is not set") from None


def expand_path(text: str) -> Path:
    """Expand `~`, `$NAME` and `${NAME}`; `$$` is a dollar sign. KeyError names an unset one."""
    for name in Template(text).get_identifiers():
        if name not in os.environ:
            raise KeyError(name)
    return Path(os.path.expanduser(Template(text).safe_substitute(os.environ)))


def _find(reference: str, folder: Path) -> Path:
    path = folder / os.path.expanduser(reference)
    if os.path.isfile(path):
        return path
    if reference.lower() in shipped_names():
        return SHIPPED / f"{reference.lower()}.yaml"
    nearby = [str(Path(reference).parent / file.name) for file in path.parent.glob("*.y*ml")]
    hint = suggestion(reference, {*shipped_names(), *nearby} - {SCRIPT})
    if os.path.isfile(path / "run.json"):
        hint = "it is a run, which `ringleader resume` continues"
    elif inside := sorted(path.glob("*.y*ml")):
        hint = f"did you mean {Path(reference, inside[0].name)}?"
    raise UsageError(f"{reference} is neither a config file nor a shipped config; {hint}")


def _read_with_bases(path: Path) -> Document:
    (base, written), *others = read_chain(path, _find, "config")
    _anchor_task(written, base.parent)
    for file, own in others:
        _anchor_task(own, file.parent)
        _extend(written, own)
    return written


def _read_override(override: str) -> Document:
    name, equals, value = override.partition("=")
    key = tuple(name.strip().split("."))
    if not equals or not all(key):
        raise UsageError(f"{override!r} is not an override, such as train.batch_size=64")
    if len(key) > MAX_DEPTH:
        raise UsageError(f"override: {key[0]}...: nested more than {MAX_DEPTH} deep")
    return read_value(value, key)


def _anchor_task(document: Document, folder: Path) -> None:
    """A task file is relative to the file that names it; a built-in name has one spelling."""
    task = document.data.get("task")
    if isinstance(task, str) and task.lower() in BUILT_IN:
        document.data["task"] = task.lower()
    elif isinstance(task, str):
        file, _, name = task.rpartition(":")
        if file.endswith(".py"):
            document.data["task"] = f"{os.path.abspath(folder / os.path.expanduser(file))}:{name}"


def _extend(base: Document, own: Document) -> None:
    if own.data.get("task", base.data.get("task")) != base.data.get("task") and "task" in base.data:
        base.data.pop("params", None)  # they were another task's
    _merge(base, own)


def _merge(base: Document, own: Document) -> None:
    base.data = _merged(base.data, own.data, ())
    base.origins |= own.origins


def _merged(base: Any, own: Any, key: Key) -> Any:
    if key == ("init_from",) and base is not None and own is not None:
        base, own = (side if isinstance(side, dict) else {"path": side} for side in (base, own))
    if not (isinstance(base, dict) and isinstance(own, dict)):
        return own
    if key[:1] == ("train",) and key[-1] in ("optimizer", "schedule"):
        inherited = base.get("name")
        if inherited and str(own.get("name", inherited)).lower() != str(inherited).lower():
            base = {name: base[name] for name in COMMON_KEYS if name in base}
    return base | {name: _merged(base.get(name), own[name], (*key, name)) for name in own}
