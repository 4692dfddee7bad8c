"""Which of a run's checkpoints `latest`, `best` or a step number means."""

import json
import logging

from ringleader.cluster.run.checkpoint_index import CheckpointIndex
from ringleader.cluster.run.folder import RunFolder
from ringleader.cluster.run.recovery import refuse_if_none_whole
from ringleader.configs.errors import UsageError
from ringleader.configs.schema import Validate

_SHOWN = 40


def choose_step(folder: RunFolder, rule: Validate, choice: str, or_earlier: bool = False) -> int:
    """With `or_earlier`, a step without a checkpoint means the newest one before it."""
    steps, index = folder.checkpoint_steps(), CheckpointIndex(folder)
    if not steps:
        raise UsageError(f"{folder.path} has no checkpoint yet")
    if choice in ("latest", "best"):
        found = index.search(index.ranking(rule) if choice == "best" else reversed(steps))
        if found.manifest is None:
            refuse_if_none_whole(folder, index.newest())
            raise UsageError(f"no checkpoint of {folder.path} has a validation score")
        for problem in found.damaged.values():
            logging.getLogger("ringleader").warning(f"warning: {problem}, so it is skipped")
        return found.manifest.step
    if choice.isdecimal() and len(choice) <= _SHOWN:
        earlier = [step for step in steps if step <= int(choice)]
        if earlier and (or_earlier or earlier[-1] == int(choice)):
            return earlier[-1]
    choice = choice[:_SHOWN] + "..." * (len(choice) > _SHOWN)
    wanted = f"at or before step {choice}" if or_earlier else json.dumps(choice)
    raise UsageError(
        f"{folder.path} has no checkpoint {wanted}; choose latest, best or one of the steps "
        + ", ".join(map(str, steps))
    )
