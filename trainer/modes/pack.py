"""Writes images or HDF5 recordings as indexed shards, into a folder that the launcher made."""

import json
import sys
from pathlib import Path
from typing import Any

from ringleader.cluster.processes import die_with
from ringleader.trainer.modes.answer import answer


def _pack(request: dict[str, Any]) -> dict[str, Any]:
    from ringleader.trainer.packing.images import Settings
    from ringleader.trainer.packing.shards import pack

    return pack(Path(request.pop("source")), Path(request.pop("target")), Settings(**request))


if __name__ == "__main__":
    die_with(int(sys.argv[2]))
    answer(lambda: _pack(json.loads(sys.argv[1])))
