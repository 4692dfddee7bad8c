"""A rank's work in a training job. The run folder is claimed first, so that a refusal is quick."""

from ringleader.cluster.protocol import Exit
from ringleader.cluster.run.folder import RunFolder
from ringleader.configs.loader import Loaded
from ringleader.trainer.comm.tuning import expect_timeline
from ringleader.trainer.comm.world import World
from ringleader.trainer.process.runtime import start_runtime
from ringleader.trainer.record.recorder import make_recorder


def run_training(loaded: Loaded, folder: RunFolder, world: World) -> Exit:
    recorder = make_recorder(world, folder, loaded.config)
    earlier = world.broadcast(recorder.claim())
    if earlier.complete:
        recorder.release()
        return Exit.FINISHED
    if loaded.config.log.profile:
        expect_timeline()
    runtime = start_runtime(world, loaded.config.train, earlier.threads)

    # These import TensorFlow, which had to wait for this rank's cores and device.
    from ringleader.trainer.assembly import assemble
    from ringleader.trainer.loop import train

    try:
        return train(assemble(loaded, runtime, recorder, earlier))
    except Exception:
        recorder.salvage()
        raise
