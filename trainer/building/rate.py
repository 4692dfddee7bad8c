"""Whether `log.rate_of` names something that has a total."""

from typing import Any

import tensorflow as tf

from ringleader.configs.errors import suggestion
from ringleader.configs.loader import Loaded
from ringleader.trainer.step.gradients.global_batch import for_training
from ringleader.trainer.step.gradients.outputs import Ratio, check_output
from ringleader.trainer.task import Task
from ringleader.trainer.tracing import call_user, graph, rows
from ringleader.trainer.tracking.timing import rate_column


def check_rate_of(loaded: Loaded, task: Task, spec: Any) -> None:
    """`spec` is a training batch's. The loss is traced and never run."""
    name = loaded.config.log.rate_of or ""

    def look(batch: Any) -> None:
        output = check_output(call_user(task.loss, batch, True), rows(batch), "loss()")
        output, _ = for_training(output)
        totals = [x for x, term in output.terms.items() if isinstance(term, Ratio)]
        totals += [x for x, metric in output.metrics.items() if tf.is_tensor(metric)]
        if rate_column(name) in output.names:
            problem = f"loss() has a {rate_column(name)} of its own; rename that"
        elif name in totals:
            return
        elif name in output.names or name in output.whole or not totals:
            problem = (
                f"{name} has no one total; name a term of the loss that is (sums, counts), or a "
                'metric such as metrics={"count": tokens_in_each_example}'
            )
        else:
            problem = f"loss() has nothing named {name} to count; {suggestion(name, totals)}"
        raise loaded.document.error(("log", "rate_of"), problem)

    graph(look).get_concrete_function(spec)
