"""Many trainings in one launch of real ranks, since importing TensorFlow costs more than each.

As a program, it is a rank: `python series.py PLAN.json`. Only on one rank may a training fail.
"""

import contextlib
import json
import shutil
import sys
from pathlib import Path


class Series:
    def __init__(self, folder, ranks):
        self.folder, self.ranks, self.plan = Path(folder), ranks, []

    def add(self, name, task="tasks.py:Smooth", env=None, **settings):
        """Train in the run folder `name`; a name that comes again resumes it."""
        from tests.rigs.product import write_config

        config = write_config(self.folder / "configs" / str(len(self.plan)), task, **settings)
        self.plan.append({"config": str(config), "run": str(self.folder / name), "env": env or {}})

    def amend(self, step):
        """The training that was added last amends its run from this step."""
        self.plan[-1]["amend_at"] = step

    def fall_back(self, source, step):
        """The training that was added last has a copy of a run, whose later checkpoints are cut."""
        self.plan[-1]["fall_back"] = [str(self.folder / source), step]

    def run(self):
        """The runs by name. Each has `said` and `failure` of its last training."""
        from tests.rigs.product import Run, bare_mpirun, ringleader

        plan = self.folder / "plan.json"
        plan.write_text(json.dumps(self.plan))
        prefix = bare_mpirun(self.ranks, "--mca", "pml", "ob1")
        ringleader(__file__, plan, program=sys.executable, prefix=prefix).expect(0)
        runs = {}
        for item in self.plan:
            run = runs[Path(item["run"]).name] = Run(item["run"])
            notes = Path(item["config"]).parent
            run.said = (notes / "said.txt").read_text()
            failure = notes / "failure.json"
            run.failure = json.loads(failure.read_text()) if failure.exists() else None
        return runs


def cut_checkpoints(run, after):
    for checkpoint in Path(run, "checkpoints").iterdir():
        if int(checkpoint.name.removeprefix("step-")) > after:
            for file in checkpoint.iterdir():
                file.write_bytes(file.read_bytes()[:100])


def _work(plan, world):
    import os
    from dataclasses import replace

    from ringleader.cluster.guard.failures import as_failure
    from ringleader.cluster.protocol import Exit
    from ringleader.cluster.run.folder import RunFolder
    from ringleader.cluster.tuning import expect_timeline
    from ringleader.configs.loader import load
    from ringleader.trainer import training

    # A process can start TensorFlow and Horovod only once.
    expect_timeline()
    training.turn_on_xla_cache()
    runtime = training.start_runtime(world, load("quickstart").config.train, threads=1)
    training.start_runtime = lambda world, train, threads: replace(runtime, threads=threads or 1)
    claims = []

    def build(loaded, claim):
        claims.append(claim)
        return training.build_with_tensorflow(loaded, claim)

    for item in plan:
        loaded, folder = load(item["config"]), RunFolder.at(item["run"])
        notes = Path(item["config"]).parent
        if "fall_back" in item:
            if world.rank == 0:
                shutil.copytree(item["fall_back"][0], folder.path)
                cut_checkpoints(folder.path, after=item["fall_back"][1])
            world.barrier()
        folder.create()
        os.environ.update(item["env"])
        with (notes / "said.txt").open("a") as said, contextlib.redirect_stdout(said):
            try:
                training.run_training(loaded, folder, world, build, item.get("amend_at"))
            except Exception as error:
                if world.size > 1:
                    raise
                failure = as_failure(error, world.heartbeat)
                (notes / "failure.json").write_text(failure.model_dump_json())
                for claim in claims:  # as the death of a rank would
                    claim.release()
        claims.clear()
        world.heartbeat._stop = 0
        world.heartbeat.at_work = world.heartbeat.warm = False
        for name in item["env"]:
            del os.environ[name]
    return Exit.FINISHED


def _main():
    from ringleader.cluster.guard.guard import Guard
    from ringleader.cluster.guard.policy import RankPolicy
    from ringleader.cluster.placement import Started
    from ringleader.cluster.run.folder import RunFolder
    from ringleader.configs.loader import load
    from ringleader.trainer.process.rank import run_rank

    plan, config = Path(sys.argv[1]), load("quickstart").config
    folder, started = RunFolder.at(plan.with_name("guards")), Started.read()
    folder.create()
    items = json.loads(plan.read_text())
    guard = Guard(folder, started, config.watchdog, RankPolicy())
    return guard.run(
        lambda heartbeat: run_rank(heartbeat, started, config, lambda w: _work(items, w))
    )


if __name__ == "__main__":
    sys.exit(_main())
