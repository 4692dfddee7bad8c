"""A training without TensorFlow, for tests of what happens around the step.

The entry, guard, MPI, loop, schedule, checkpoints, tables and run record are the real ones. The
task is never imported: whatever the config names, this trains the fixtures' Smooth with Adam at a
constant rate, and obeys the variables of the tasks in tasks.py, faults.py and watched.py.
"""

import os
import signal
import socket
import time
from fractions import Fraction
from functools import partial
from pathlib import Path

import numpy as np

from ringleader.configs.errors import UsageError
from ringleader.trainer.attempt import begin_attempt
from ringleader.trainer.checkpoint import store
from ringleader.trainer.control.periodic import PeriodicAction
from ringleader.trainer.control.stopping import Interrupted
from ringleader.trainer.controller import Controller
from ringleader.trainer.data.order import Order, share, training_positions
from ringleader.trainer.loop import Training
from ringleader.trainer.step.report import Report
from tests.fixtures import problem
from tests.rigs.numpy_training import NumpyState

WEIGHTS = list(problem.first_weights())
FAULT_STEP = 10


class SmoothState(NumpyState):
    def __init__(self):
        self.variables = problem.first_weights()
        for kind in ("momentum", "velocity"):
            self.variables |= {f"{kind}/{key}": self.variables[key] * 0 for key in WEIGHTS}
        self.variables["ballast"] = np.zeros(32 * int(os.environ.get("WIDTH", 1)), "float32")
        self.replicated = set(self.variables)

    def view(self, key):
        if key == "ballast":
            time.sleep(float(os.environ.get("COPY_SECONDS", 0)))
        return super().view(key)


def build(loaded, claim):
    config, world, state = loaded.config, claim.world, SmoothState()
    counts = {"train": 103, "validation": 101, "test": 2} | config.params
    if not counts["train"]:
        raise UsageError("there is no train data")
    _start_up(world)
    if _fault(world) == "writing":
        store.publish = _die_while_writing
    data = {split: problem.examples(split, count) for split, count in counts.items() if count}
    start = claim.restore(state, {split: counts[split] for split in data})

    actions = {PeriodicAction("log", config.log.every, at_end=True): Controller.log}
    if "HOLD" in os.environ and config.log.pictures:
        actions[PeriodicAction("pictures", config.log.pictures)] = _hold
    if "validation" in data:
        validate = PeriodicAction("validate", config.validation.every, True, yields_to_stop=True)
        actions[validate] = lambda run: run.record_validation(
            "validation", _score(run, data["validation"])
        )

    def final_test(run):
        if "test" in data:
            run.record("test", _score(run, data["test"]))

    def broadcast(arrays):
        for array, first in zip(arrays, world.broadcast(arrays), strict=True):
            array[...] = first

    size = config.train.batch_size
    facts = {
        "hosts": world.all_gather(socket.gethostname()),
        "threads": 1,
        "allreduce": {"algorithm": config.allreduce.algorithm, "library": ""},
    }
    controller = begin_attempt(
        claim,
        start,
        state,
        broadcast,
        actions,
        lambda n: Fraction(claim.examples_at(n), counts["train"]),
        facts,
    )
    order = Order(counts["train"], 1, config.seed, "train", shuffled=True)
    plan = training_positions(start.manifest.position, size, share(size, world.rank, world.size))
    batches = ({name: x[order.items(own)] for name, x in data["train"].items()} for own in plan)
    step = partial(_step, config.train, world, state)
    return Training(controller, batches, step, actions, state.completed, final_test=final_test)


def _start_up(world):
    """Loading TensorFlow leaves time for a stop. With $AWAIT_STOP, so does this."""
    while "AWAIT_STOP" in os.environ and world.rank == 0 and not world.heartbeat.stop:
        time.sleep(0.05)
    if "SEEN" in os.environ:
        print(f"hello from rank {world.rank}")
        Path(os.environ["SEEN"]).mkdir(exist_ok=True)
        Path(os.environ["SEEN"], f"{world.rank}.json").touch()


def _step(train, world, state, batch, step, ballot):
    variables = state.variables
    world.heartbeat.beat("training")
    time.sleep(float(os.environ.get("PACE", 0)))
    fault = _fault(world) if step == FAULT_STEP else None
    if fault == "raise":
        raise KeyError("no such recording")
    if fault == "exit":
        os._exit(0)
    if fault == "guard":
        os.kill(os.getppid(), signal.SIGKILL)
    if fault in signal.Signals.__members__:
        os.kill(os.getpid(), signal.Signals[fault])
    if fault not in (None, "update", "scoring", "writing"):
        time.sleep(600)  # woken for its stack, it would finish the run before its guard ends it

    hidden, error = _forward(variables, batch)
    outer = 2 * error[:, None] / train.batch_size
    inner = outer @ variables[WEIGHTS[2]].T * (1 - hidden**2)
    own = (batch["x"].T @ inner, inner.sum(0), hidden.T @ outer, outer.sum(0))
    shares = world.all_gather((*own, np.sum(error**2), ballot))
    *gradients, loss, votes = map(sum, zip(*shares, strict=True))

    rate = train.optimizer.lr * (1 - 0.999 ** (step + 1)) ** 0.5 / (1 - 0.9 ** (step + 1))
    state.step = None
    for key, gradient in zip(WEIGHTS, gradients, strict=True):
        momentum, velocity = variables[f"momentum/{key}"], variables[f"velocity/{key}"]
        momentum += 0.1 * (gradient - momentum)
        velocity += 0.001 * (gradient**2 - velocity)
        variables[key] -= rate * momentum / (np.sqrt(velocity) + 1e-7)
        if fault == "update":
            raise KeyError("half way through the update")
    state.step = step + 1
    return lambda: Report(step + 1, votes, {"loss": (loss, train.batch_size)}, {})


def _fault(world):
    """FAULT="kind 0,2" strikes those ranks."""
    kind, _, culprits = os.environ.get("FAULT", "").partition(" ")
    return kind if str(world.rank) in culprits.split(",") else None


def _die_while_writing(*_):
    time.sleep(0.5)
    os.kill(os.getpid(), signal.SIGKILL)


def _forward(variables, batch):
    kernel, bias, out_kernel, out_bias = (variables[key] for key in WEIGHTS)
    hidden = np.tanh(batch["x"] @ kernel + bias)
    return hidden, (hidden @ out_kernel + out_bias)[:, 0] - batch["y"]


def _score(run, data):
    with run.paused("scoring"):
        for _ in range(0, len(data["y"]), run.claim.config.train.batch_size):
            run.world.heartbeat.beat("scoring")
            if run.progress.step >= FAULT_STEP and _fault(run.world) == "scoring":
                raise KeyError("no such recording")
            if run.stop.hold():
                raise Interrupted
            time.sleep(float(os.environ.get("SCORING_PACE", 0)))
        return {"loss": float(np.mean(_forward(run.state.variables, data)[1] ** 2))}


def _hold(run):
    with run.paused("writing summaries"):
        run.claim.say("holding")
        while run.world.rank == 0 and os.path.exists(os.environ["HOLD"]):
            time.sleep(0.05)
