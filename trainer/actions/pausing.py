"""Stopping after a validation, so that a search can compare runs that have come equally far.

It is an ordinary stop, and nothing is scored for its sake. So patience, a plateau and the best
checkpoint never learn of it, and the run goes on exactly as an unbroken one.
"""

from collections.abc import Callable
from dataclasses import replace

from ringleader.cluster.protocol import Exit
from ringleader.configs.loader import Loaded
from ringleader.configs.units import Duration
from ringleader.trainer.claim import Claim
from ringleader.trainer.controller import Controller
from ringleader.trainer.loop import Training

Build = Callable[[Loaded, Claim], Training]


def pausing(build: Build, after: str | None) -> Build:
    """The training that `build` makes, stopping at the first validation from `after` on."""
    if after is None:
        return build
    duration = Duration.parse(after)

    def build_pausing(loaded: Loaded, claim: Claim) -> Training:
        training = build(loaded, claim)
        action = next((x for x in training.actions if x.name == "validate"), None)
        if action is None:
            problem = "--halving ranks by validation scores, and the task has no validation split"
            raise loaded.document.error(("validate", "splits"), problem)

        def validate(run: Controller) -> None:
            training.actions[action](run)
            if run.progress.measure(duration) >= 1 and not run.finished:
                run.world.heartbeat.ask_to_stop(Exit.STOPPED, f"paused by --halving after {after}")
                run.stop.hold()

        return replace(training, actions={**training.actions, action: validate})

    return build_pausing
