"""A task's `after_step`, which runs inside the update, and what the update must know of it."""

from collections.abc import Iterable, Sequence

import tensorflow as tf

from ringleader.trainer.compat.tf_internals import has_effects_beyond_variables
from ringleader.trainer.distributed.collectives import Collectives
from ringleader.trainer.step import graphs
from ringleader.trainer.step.seeds import RankSeeds
from ringleader.trainer.task import Task
from ringleader.trainer.tracing import call_user, graph, operation_types, refuse_table_writes


class AfterStep:
    def __init__(self, task: Task, seeds: RankSeeds, collectives: Collectives | None) -> None:
        self._task, self._seeds, self._collectives = task, seeds, collectives
        traced = graph(self).get_concrete_function()
        refuse_table_writes(operation_types(traced.graph), "after_step()")
        self._operations = traced.graph.get_operations()
        self.written = graphs.written(self._operations, traced.variables)
        # Whether assigning the earlier values again takes back all that it does.
        self.can_be_undone = not has_effects_beyond_variables(traced.graph)

    def __call__(self) -> None:
        self._seeds.reseed_alike(self._task.step, 1)
        try:
            call_user(self._task.after_step)
        except NotImplementedError as error:  # from numpy(), by way of get_weights
            error.add_note("after_step() is traced, so change each weight with its assign")
            raise

    def uses(self, among: Iterable[tf.Variable]) -> list[tf.Variable]:
        return graphs.used(self._operations, among)

    def level(self, own: Iterable[tf.Variable]) -> None:
        """Give all ranks rank 0's values of those of their `own` variables that it uses.

        A teacher that follows batch-norm statistics would otherwise differ from rank to rank.
        """
        if self._collectives is None or self._collectives.world.size == 1:
            return
        used = self.uses(own)
        for dtype in dict.fromkeys(variable.dtype for variable in used):
            _broadcast(self._collectives, [x for x in used if x.dtype == dtype])


def _broadcast(collectives: Collectives, variables: Sequence[tf.Variable]) -> None:
    flat = collectives.broadcast(tf.concat([tf.reshape(x, [-1]) for x in variables], 0))
    pieces = tf.split(flat, [variable.shape.num_elements() for variable in variables])
    for variable, piece in zip(variables, pieces, strict=True):
        variable.assign(tf.reshape(piece, variable.shape))
