"""A rank's work in a training job. The run folder is claimed first, so that a refusal is quick."""

import gc
from collections.abc import Callable
from dataclasses import replace

from ringleader.cluster.protocol import Exit
from ringleader.cluster.run.folder import RunFolder
from ringleader.cluster.tuning import expect_timeline
from ringleader.configs.loader import Loaded
from ringleader.trainer.claim import Claim, claim_run
from ringleader.trainer.distributed.world import World
from ringleader.trainer.loop import Training, train
from ringleader.trainer.process.runtime import Runtime, start_runtime
from ringleader.trainer.process.xla_cache import turn_on_xla_cache
from ringleader.trainer.rescue.rescuer import Rescuer

_started: list[Runtime] = []  # once for all of a launch's attempts


def build_with_tensorflow(loaded: Loaded, claim: Claim) -> Training:
    if not _started:
        if loaded.config.log.profile:
            expect_timeline()
        turn_on_xla_cache()
        _started.append(start_runtime(claim.world, loaded.config.train, claim.earlier.threads))
    # This imports TensorFlow, which had to wait for this rank's cores and device.
    from ringleader.trainer.assembly import assemble

    return assemble(loaded, _started[0], claim)


def run_training(
    loaded: Loaded,
    folder: RunFolder,
    world: World,
    build: Callable[[Loaded, Claim], Training] = build_with_tensorflow,
    amend_at: int | None = None,
) -> Exit:
    """One attempt; and one more, with the task built anew, for each amendment that it comes to."""
    _started.clear()
    reached = None
    while True:
        claim = claim_run(world, folder, loaded.config, amend_at, reached)
        if claim.earlier.complete:
            claim.say(f"{folder.path} has already finished")
            claim.release()
            return Exit.FINISHED
        training = build(replace(loaded, config=claim.config), claim)
        with Rescuer(training.controller, training.last_completed):
            how = train(training)
        if how == Exit.FINISHED or training.controller.stop.agreed:
            return how
        reached = claim.earlier.stage.until
        world.heartbeat.beat("starting anew for an amendment", patient=True)
        del training, claim
        gc.collect()  # which frees the device's memory, and ends the readers
