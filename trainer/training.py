"""A rank's work in a training job. The run folder is claimed first, so that a refusal is quick."""

from collections.abc import Callable

from ringleader.cluster.protocol import Exit
from ringleader.cluster.run.folder import RunFolder
from ringleader.cluster.tuning import expect_timeline
from ringleader.configs.loader import Loaded
from ringleader.trainer.claim import Claim, claim_run
from ringleader.trainer.distributed.world import World
from ringleader.trainer.loop import Training, train
from ringleader.trainer.process.runtime import start_runtime
from ringleader.trainer.process.xla_cache import turn_on_xla_cache
from ringleader.trainer.rescue.rescuer import Rescuer


def build_with_tensorflow(loaded: Loaded, claim: Claim) -> Training:
    if loaded.config.log.profile:
        expect_timeline()
    turn_on_xla_cache()
    runtime = start_runtime(claim.world, loaded.config.train, claim.earlier.threads)
    # This imports TensorFlow, which had to wait for this rank's cores and device.
    from ringleader.trainer.assembly import assemble

    return assemble(loaded, runtime, claim)


def run_training(
    loaded: Loaded,
    folder: RunFolder,
    world: World,
    build: Callable[[Loaded, Claim], Training] = build_with_tensorflow,
) -> Exit:
    claim = claim_run(world, folder, loaded.config)
    if claim.earlier.complete:
        claim.say(f"{folder.path} has already finished")
        claim.release()
        return Exit.FINISHED
    training = build(loaded, claim)
    with Rescuer(training.controller, training.last_completed):
        return train(training)
