"""Which of a run's checkpoints `latest`, `best` or a step number means."""

import json

from ringleader.cluster.run.folder import RunFolder
from ringleader.cluster.run.history import read_manifests
from ringleader.cluster.run.resume_rules import best_checkpoint
from ringleader.configs.errors import UsageError
from ringleader.configs.schema import Validate


def choose_step(folder: RunFolder, rule: Validate, choice: str, or_earlier: bool = False) -> int:
    """With `or_earlier`, a step without a checkpoint means the newest one before it."""
    steps = folder.checkpoint_steps()
    if not steps:
        raise UsageError(f"{folder.path} has no checkpoint yet")
    if choice == "latest":
        return steps[-1]
    if choice == "best":
        if best := best_checkpoint(folder, rule, read_manifests(folder)):
            return best.step
        raise UsageError(f"no checkpoint of {folder.path} has a validation score")
    if choice.isdecimal():
        earlier = [step for step in steps if step <= int(choice)]
        if earlier and (or_earlier or earlier[-1] == int(choice)):
            return earlier[-1]
    wanted = f"at or before step {choice}" if or_earlier else json.dumps(choice)
    raise UsageError(
        f"{folder.path} has no checkpoint {wanted}; choose latest, best or one of the steps "
        + ", ".join(map(str, steps))
    )
