"""`init`: the first call of a script."""

from ringleader.trainer.keras_adapter.session import begin


def init() -> None:
    """Join the other ranks, and take this one's GPU and cores. Call it before using TensorFlow.

    A process that no launcher started stays a plain one: rank 0 of 1, without MPI or Horovod.
    """
    if (session := begin()) and session.world.size > 1:
        from ringleader.trainer.keras_adapter.preprocessing.hooks import LayerHooks

        LayerHooks(session).install()
