"""`ringleader init`: a task and a config that train at once."""

import json
import os
from pathlib import Path
from typing import Annotated

import typer

from ringleader.configs.errors import UsageError
from ringleader.configs.reading.document import dump
from ringleader.configs.reference import json_schema
from ringleader.launcher.messages import say, table
from ringleader.launcher.summary import program, short

_SCHEMA = "config.schema.json"
_PURPOSES = {
    "task.py": "the model, its data and the loss",
    "config.yaml": "how to train it",
    _SCHEMA: "completion and checks in an editor",
}


def init(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A new or existing folder.")],
) -> None:
    """Write a task and a config that train at once."""
    if taken := [name for name in _PURPOSES if os.path.lexists(folder / name)]:
        raise UsageError(
            f"{folder / taken[0]} exists, and init overwrites nothing; name another folder"
        )
    import jinja2  # here, since --help loads every command

    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        keep_trailing_newline=True,
    )
    name = dump({"name": Path(os.path.abspath(folder)).name or "run"}).strip()
    texts = {
        "task.py": templates.get_template("task.py.j2").render(),
        "config.yaml": templates.get_template("config.yaml.j2").render(name=name, schema=_SCHEMA),
        _SCHEMA: json.dumps(json_schema(), indent=1) + "\n",
    }
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for file, text in texts.items():
            (folder / file).write_text(text, "utf-8")
    except OSError as error:
        cause = "it is a file" if folder.is_file() else error.strerror
        raise UsageError(f"cannot write into {folder}: {cause}; name another folder") from None
    say(table((short(folder / file), purpose) for file, purpose in _PURPOSES.items()))
    config = short(folder / "config.yaml")
    say(f"\nto train on two ranks: {program('ringleader')} run {config} -n 2")
