"""The real loop, controller, checkpoints and trackers around a step in NumPy.

`run_training(loaded, folder, world, build)` takes this `build`, and then imports no TensorFlow.
"""

import itertools
from fractions import Fraction

import numpy as np

from ringleader.trainer.attempt import begin_attempt
from ringleader.trainer.checkpoint.completed import Completed
from ringleader.trainer.control.periodic import PeriodicAction
from ringleader.trainer.controller import Controller
from ringleader.trainer.loop import Training
from ringleader.trainer.step.report import Report

EXAMPLES = 64


class NumpyState:
    step = 0  # the last completed, or None during an update

    def __init__(self):
        self.variables = {"model/weight": np.zeros(1)}
        self.replicated = set(self.variables)

    def view(self, key):
        return self.variables[key]

    def layout(self):
        return {key: (list(x.shape), x.dtype) for key, x in self.variables.items()}

    def assign(self, arrays):
        for key, array in arrays:
            self.variables[key][...] = array

    def checksums_on_gpu(self):
        return {}

    def unreplicated(self):
        return []

    def completed(self):
        return None if self.step is None else Completed(self.step, self)


def build(loaded, claim, more_actions=None, in_step=lambda number: None):
    """Step n adds n to the weight, and its loss is n. The first step is 1."""
    config, world, state = loaded.config, claim.world, NumpyState()

    def broadcast(variables):
        for variable in variables:
            variable[...] = world.broadcast(variable)

    def step(number, done, ballot):
        world.heartbeat.beat("computing a step")
        in_step(number)
        report = Report(done + 1, sum(world.all_gather(ballot)), {"loss": (number, 1)}, {})
        state.step = None
        state.variables["model/weight"] += number
        state.step = done + 1
        return lambda: report

    def epochs_at(steps):
        return Fraction(steps * config.train.batch_size, EXAMPLES)

    start = claim.restore(state, {"train": EXAMPLES})
    actions = {PeriodicAction("log", config.log.every, at_end=True): Controller.log}
    actions |= more_actions or {}
    allreduce = {"algorithm": config.allreduce.algorithm, "library": ""}
    facts = {"hosts": ["here"] * world.size, "threads": 1, "allreduce": allreduce}
    controller = begin_attempt(claim, start, state, broadcast, actions, epochs_at, facts)
    numbers = itertools.count(start.manifest.step + 1)
    return Training(controller, numbers, step, actions, state.completed)
