"""What Tab offers besides commands and options. For an empty list, the shell offers files."""

import glob
import json
import os

import typer

from ringleader.configs.loader import shipped_names
from ringleader.configs.reference import settings
from ringleader.configs.task_name import SCRIPT


def configs(incomplete: str) -> list[str]:

    return _and_files([name for name in shipped_names() if name != SCRIPT], incomplete)


def sites(incomplete: str) -> list[str]:
    from ringleader.launcher.backends.slurm.sites import shipped_sites

    return _and_files(list(shipped_sites()), incomplete)


def keys(context: typer.Context, incomplete: str) -> list[str]:

    config = context.params.get("config")
    if config and config not in shipped_names() and not config.endswith((".yaml", ".yml")):
        return []  # these words belong to a user's own command
    if [*(context.params.get("overrides") or context.params.get("grid") or ())][-1:] == ["="]:
        return []  # bash makes three words of key=value, and this is the value
    found = [s for s in settings() if s.key.startswith(incomplete) and not s.is_section]
    if len(found) != 1:
        return [f"{setting.key}=" for setting in found]
    # The shell would put a space after a lone candidate, so the default stands beside it.
    key, default = found[0].key, found[0].default
    if default == {}:
        return [f"{key}.", f"{key}.NAME="]
    return [f"{key}=", f"{key}=" + json.dumps(default).strip('"').replace(" ", "")]


def _and_files(names: list[str], incomplete: str) -> list[str]:
    if not (matching := [name for name in names if name.startswith(incomplete)]):
        return []
    paths = sorted(glob.glob(f"{glob.escape(incomplete)}*"))
    folders = [f"{path}/" for path in paths if os.path.isdir(path)]
    return [*matching, *(path for path in paths if path.endswith((".yaml", ".yml"))), *folders]
