"""Scaling studies of an imagined machine, whose step times and GPU figures a test chooses."""

import json

from ringleader.cluster.answers import Measurement, RankTimes
from ringleader.configs.loader import load
from ringleader.launcher.commands.scale.output import publish
from ringleader.launcher.commands.scale.plan import Mode, Study
from ringleader.launcher.target import Target

EXAMPLES, EPOCHS, BATCH = 36_000, 3, 100


def measurement(ranks, efficiency, shares=False, gpu=lambda rank: None):
    """One rank takes 0.1 s for its batch. More lose the rest in the all-reduce, four to a node."""
    step = 0.1 / efficiency
    times = {"step": step, "input": 0.01, "compute": 0.08, "exchange": step - 0.1}
    rest = {"host_bytes": 1 << 30, "device_bytes": None, "shares": shares}
    return Measurement(
        batch_size=BATCH * ranks,
        examples=EXAMPLES,
        device="gpu",
        library="NCCL",
        threads=1,
        xla=True,
        gradient_bytes=10**8,
        messages=4,
        ranks=[RankTimes(host=f"n{n // 4}", gpu=gpu(n), **times, **rest) for n in range(ranks)],
        all_reduce={size: 1e-4 * ranks + size / 5e9 for size in (4, 1 << 16, 1 << 26)},
    )


def planned(folder, sizes, repeats=1, **target):
    overrides = [f"train.batch_size={BATCH * sizes[0]}", f"train.length={EPOCHS} epochs"]
    loaded, source = load("quickstart", overrides), ("quickstart", *overrides)
    return Study(loaded, source, Target(**target), sizes, Mode.WEAK, 10, 50, repeats, folder)


def published(folder, measurements, efficiency=None):
    """What `scale` prints, and scaling.json."""
    study = planned(folder, [len(one.ranks) for one in measurements])
    for trial, one in zip(trials := study.trials(), measurements, strict=True):
        trial.job.folder.create()
        one.write(trial.job.folder.measurement)
    return publish(study, trials, efficiency), json.loads((folder / "scaling.json").read_text())
