"""Rewrites the table of settings in docs/configuration.md: `python scripts/settings_table.py`."""

import json
import re
from pathlib import Path

from ringleader.configs.reference import EXTENDS, settings

PAGE = Path(__file__).parent.parent / "docs" / "configuration.md"
_TABLE = re.compile(r"^\| key \| default \|.*\n(\|.*\n)*", re.MULTILINE)


def table() -> str:
    rows = ["| key | default | |", "|---|---|---|", f"| `extends` | | {EXTENDS} |"]
    for setting in settings():
        key = f"**`{setting.key}`**" if setting.is_section else f"`{setting.key}`"
        default = "" if setting.default in (None, "", [], {}) else json.dumps(setting.default)
        cells = (key + " ●" * setting.mathematics, default.strip('"'), setting.description)
        rows.append(f"| {' | '.join(cells)} |".replace("|  |", "| |"))
    return "\n".join(rows) + "\n"


def refreshed(page: str) -> str:
    return _TABLE.sub(lambda _: table(), page, count=1)


if __name__ == "__main__":
    PAGE.write_text(refreshed(PAGE.read_text("utf-8")), "utf-8")
