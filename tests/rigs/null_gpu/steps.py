"""Configs' training steps on the null GPU, each as rank 0 would take it, and what the meters show.

As a program: `python -m tests.rigs.null_gpu.steps PLAN.json`. Alone, its collectives return their
input; under mpirun they are Horovod's.
"""

import json
import os
import re
import sys
from dataclasses import replace
from pathlib import Path

from ringleader.cluster.guard.heartbeat import Heartbeat
from ringleader.cluster.placement import Started
from ringleader.configs.loader import load
from ringleader.trainer.distributed.world import Alone, World
from ringleader.trainer.process.runtime import plain_runtime, start_runtime
from tests.rigs.null_gpu import Meters
from tests.rigs.product import CHECKOUT, ringleader

# Far longer than the host takes to queue one, so that what waits for a kernel cannot be missed.
_KERNEL_SECONDS = 0.02


def take(variables, folder, plan, program=sys.executable, prefix=()):
    """`plan` has by name a `source` (a config and overrides), and perhaps `ranks` and `hosts`."""
    folder.mkdir(exist_ok=True)
    (folder / "plan.json").write_text(json.dumps(plan))
    dumps = f"--xla_dump_to={folder / 'hlo'} --xla_dump_hlo_as_text"
    variables = variables | {"XLA_FLAGS": f"{variables['XLA_FLAGS']} {dumps}"}
    arguments = ("-m", __name__, folder / "plan.json")
    ringleader(*arguments, program=program, prefix=prefix, env=variables, cwd=CHECKOUT).expect(0)
    return json.loads((folder / "found.json").read_text())


def _observe(real, dumps, source, ranks=1, hosts=1, scores=False, slow_kernels=True):
    import numpy as np
    import tensorflow as tf

    from ringleader.trainer.building.built_task import BuiltTask
    from ringleader.trainer.building.on_ranks import make_step, training_batches
    from ringleader.trainer.checkpoint.snapshot import digests
    from ringleader.trainer.process.devices import copied_ahead, uses_tf32
    from ringleader.trainer.step import compile_plan

    loaded, meters, warnings = load(source[0], source[1:]), Meters(), []
    config, runtime = loaded.config, real or plain_runtime(Alone(Heartbeat(), Started.read()))
    world, runtime = runtime.world, replace(runtime, hosts=[str(n % hosts) for n in range(ranks)])
    world.size = ranks
    if config.train.deterministic:
        tf.config.experimental.enable_op_determinism()
    earlier = set(dumps.glob("*"))

    def compiled():
        """The optimised modules since the start, less those of XLA's own trials."""
        new = sorted(set(dumps.glob("*a_inference_*after_optimizations.txt")) - earlier)
        return [(re.search(r"a_inference_(\w+?)_\d+", x.name)[1], x.read_text()) for x in new]

    model = BuiltTask(loaded, world.rank, ranks, 1, real and real.collectives)
    # No kernel takes any time here, so XLA is taken wherever it compiles.
    (first,) = copied_ahead(iter([model.first_batch()]))
    xla = compile_plan.xla_wins(model.gradients, model.update, first, world, False, warnings.append)
    step = make_step(config, model, runtime, xla, warnings.append)
    batches = training_batches(model, runtime, 0)
    ready = [next(batches) for _ in range(2)]

    def advance(numbers, report=None):
        for number in numbers:
            report, before = step(ready[number % 2], number, np.zeros(3)), report
            if before:
                before()
        return report

    report = advance(range(3))
    tf.test.experimental.sync_devices()
    meters.set_kernel_seconds(_KERNEL_SECONDS * slow_kernels)
    start = meters.read()
    advance([3, 4], report)
    queued, used = meters.queued_seconds(), meters.since(start)
    meters.set_kernel_seconds(0)
    tf.test.experimental.sync_devices()
    found = {
        "xla": step.plan.xla,
        "tf32": uses_tf32(),
        "fusion": list(step.plan.fusion),
        "overlap": step.plan.overlap,
        "step": {name: count / 2 for name, count in used.items()},
        "queued_kernels": queued / _KERNEL_SECONDS,
        "on_cpu": [key for key, x in model.state.variables.items() if "GPU" not in x.device],
        "compiled": compiled(),
    }
    start = meters.read()
    found["digests"] = len(digests(model.state))
    found["digest_bytes"] = meters.since(start)["bytes_to_host"]
    if scores:
        (scorer,) = model.splits.validation.values()
        scorer.use_xla(warnings.append)
        call, devices = scorer._pass._call, set()

        def watched(batch, number):
            devices.add(batch["image"].backing_device.rpartition("device:")[2])
            return call(batch, number)

        scorer._pass._call = watched
        scorer.score(world, lambda: False)
        added = len(compiled()) - len(found["compiled"])
        found["scoring"] = {"compiled": added, "batch_devices": sorted(devices)}
    return found | {"warnings": warnings}


def _main(path):
    started, config, real = Started.read(), load("quickstart").config, None
    if started.size > 1:
        real = start_runtime(World(Heartbeat(), started, config), config.train)
    plan = json.loads(path.read_text())
    found = {name: _observe(real, path.with_name("hlo"), **item) for name, item in plan.items()}
    if started.rank == 0:
        path.with_name("found.json").write_text(json.dumps(found))
    if real:
        real.world.leave(0)
    os._exit(0)  # the interpreter's own exit would wait for input threads


if __name__ == "__main__":
    _main(Path(sys.argv[1]))
