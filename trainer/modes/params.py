"""Do the tasks of many configs import, and accept their params? Nothing is built."""

import argparse
import json
from typing import Any

from ringleader.configs.errors import UsageError
from ringleader.configs.loader import load
from ringleader.trainer.modes.answer import answer


def check_params(sources: list[list[str]], partial: bool) -> dict[str, Any]:
    """`partial`: the job may have packages that are missing here."""
    from ringleader.trainer.loading import make_task

    for config, *overrides in sources:
        try:
            make_task(load(config, overrides), with_paths=False)
        except UsageError as error:
            if partial and "ModuleNotFoundError" in str(error):
                return {"unchecked": ["the params of the later points"]}
            raise
    return {"unchecked": []}


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("sources", nargs="+", type=json.loads, help="[CONFIG, OVERRIDE, ...]")
    parser.add_argument("--partial", action="store_true")
    options = parser.parse_args()
    answer(lambda: check_params(options.sources, options.partial))
