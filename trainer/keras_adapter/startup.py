"""`init`: the first call of a script."""

from ringleader.trainer.keras_adapter.session import begin


def init() -> None:
    """Join the other ranks, and take this one's GPU and cores. Call it before using TensorFlow.

    Importing TensorFlow first is fine, but making a model, dataset, tensor or optimizer is refused.
    A process that no launcher started stays a plain one: rank 0 of 1, without MPI or Horovod.

    It also makes `adapt` joint for the preprocessing layers of Keras 3 and tf_keras, in a model or
    in the input pipeline, before or after `distribute`. Whether it is given a shard or all the
    data, every rank gets the layer that one process would get from all the data.
    - Normalization agrees to rounding. StringLookup, IntegerLookup and TextVectorization get the
      same vocabulary and tf-idf weights, and FeatureSpace adapts each feature likewise.
    - Discretization gets the same boundaries up to 16 million values. Beyond that, and in tf_keras,
      the ranks' summaries are merged, which is an estimate, as Keras's own is.
    - A layer with an `adapt` of your own is not merged. A warning names any layer that differs
      between ranks, as one does whose vocabulary or mean was computed from a shard.

    `adapt` is joint once the script has called `shard`, and for a dataset with a `shard` stage.
    Until then each rank adapts alone, so data that you split by hand, such as a cross-validation
    fold for each rank, is not merged. A joint `adapt` waits up to 60 s, or a quarter of
    `watchdog.timeout` under the watchdog, for all ranks to bring the same layer to the same line.
    Then each adapts alone, and later waits are shorter. To adapt on one rank without that wait, do
    so before the first `shard`. `distribute` then shares rank 0's Normalization layers in the
    model; any other layer stays that rank's own.
    """
    if (session := begin()) is None:
        return
    if session.measuring:
        from ringleader.trainer.keras_adapter.fit.timed import refuse_plain_fits

        refuse_plain_fits(session)
    if session.world.size > 1:
        from ringleader.trainer.keras_adapter.preprocessing.hooks import LayerHooks

        LayerHooks(session).install()
