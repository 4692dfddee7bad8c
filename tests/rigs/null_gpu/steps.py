"""Configs' training steps on the null GPU, each as rank 0 would take it, and what the meters show.

As a program: `python -m tests.rigs.null_gpu.steps PLAN.json`. Its collectives return their input.
"""

import json
import re
import sys
from dataclasses import replace
from pathlib import Path

from tests.rigs.null_gpu import Meters
from tests.rigs.product import CHECKOUT, ringleader

# Far longer than the host takes to queue one, so that what waits for a kernel cannot be missed.
_KERNEL_SECONDS = 0.02


def take(variables, folder, plan):
    """`plan` has by name a `source` (a config and overrides), and perhaps `ranks` and `hosts`."""
    folder.mkdir(exist_ok=True)
    (folder / "plan.json").write_text(json.dumps(plan))
    dumps = f"--xla_dump_to={folder / 'hlo'} --xla_dump_hlo_as_text"
    variables = variables | {"XLA_FLAGS": f"{variables['XLA_FLAGS']} {dumps}"}
    arguments = ("-m", __name__, folder / "plan.json")
    ringleader(*arguments, program=sys.executable, env=variables, cwd=CHECKOUT).expect(0)
    return json.loads((folder / "found.json").read_text())


def _observe(dumps, source, ranks=1, hosts=1, scores=False, slow_kernels=True):
    import numpy as np
    import tensorflow as tf

    from ringleader.cluster.guard.pulse import Pulse
    from ringleader.cluster.placement import Started
    from ringleader.configs.loader import load
    from ringleader.trainer.assembly import make_step, training_batches
    from ringleader.trainer.comm.world import Alone
    from ringleader.trainer.model import Model
    from ringleader.trainer.process.runtime import plain_runtime
    from ringleader.trainer.state.snapshot import digests
    from ringleader.trainer.step import tactics

    loaded, meters, warnings = load(source[0], source[1:]), Meters(), []
    config, world = loaded.config, Alone(Pulse(), Started(0, 1, "null.0", False))
    world.size = ranks
    runtime = replace(plain_runtime(world), hosts=[str(n % hosts) for n in range(ranks)])
    if config.train.deterministic:
        tf.config.experimental.enable_op_determinism()
    earlier = set(dumps.glob("*"))

    def compiled():
        """The optimised modules since the start, less those of XLA's own trials."""
        new = sorted(set(dumps.glob("*a_inference_*after_optimizations.txt")) - earlier)
        return [(re.search(r"a_inference_(\w+?)_\d+", x.name)[1], x.read_text()) for x in new]

    model = Model(loaded, 0, ranks, 1)
    # No kernel takes any time here, so XLA is taken wherever it compiles.
    xla = tactics.xla_wins(model, world, config.train.batch_size, False, warnings.append)
    step = make_step(config, model, runtime, xla, warnings.append)
    batches = training_batches(model, runtime, 0, config.train.batch_size)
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
        "xla": step.tactics.xla,
        "fusion": list(step.tactics.fusion),
        "overlap": step.tactics.overlap,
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


if __name__ == "__main__":
    path = Path(sys.argv[1])
    plan = json.loads(path.read_text())
    found = {name: _observe(path.with_name("hlo"), **item) for name, item in plan.items()}
    path.with_name("found.json").write_text(json.dumps(found))
