"""Faults at random moments. Every verdict must be right, and every run must end on one hash.

CAMPAIGN_SEED and CAMPAIGN_RUNS choose another campaign; `-s` shows each fault and the counts.
"""

import os
import random
import signal
import time
from collections import Counter
from contextlib import suppress

import psutil
import pytest

from tests.rigs import slurm_cluster
from tests.rigs.product import Run, finish, ringleader, start, until, write_config

SEED = int(os.environ.get("CAMPAIGN_SEED", 1))
RUNS = int(os.environ.get("CAMPAIGN_RUNS", 4))
WIDE = {"WIDTH": "6000"}  # so that a save lasts long enough to be hit

# How often each fault strikes in each run, and the exit code or kind of failure that must follow.
FAULTS = {
    "Ctrl-C": (2, 130),
    "SIGTERM to the launcher": (1, 130),
    "ringleader stop": (1, 130),
    "SIGKILL to the launcher": (2, 130),
    "SIGTERM to a rank": (2, 75),
    "SIGUSR2 to a guard": (1, 75),
    "SIGKILL to a rank": (4, "killed"),
    "SIGKILL to a guard": (2, "lost"),
    "SIGKILL to mpirun": (1, "lost"),
    "SIGKILL to every process": (2, "lost"),
    "SIGKILL during a save": (4, "killed"),
    "SIGSTOP to a rank": (1, "hang"),
    "network partition": (1, "network"),
    "full disk": (2, "storage"),
}
ONLY_IN_TRAINING = ("SIGKILL during a save", "network partition", "full disk")


class Campaign:
    def __init__(self, config, disk, cluster):
        self.config, self.disk, self.cluster = config, disk, cluster
        self.random = random.Random(SEED)
        self.counts = Counter()

    def suffer(self, run, fault):
        expected, rank = FAULTS[fault][1], self.random.randrange(2)
        early = fault not in ONLY_IN_TRAINING and self.random.random() < 0.25
        process = self.begin(run, over_ssh=fault == "network partition", early=early)
        time.sleep(self.random.uniform(0, 3 if early else 0.5))
        struck = time.monotonic()
        rank = self.strike(fault, run, process, rank)
        result = finish(process)
        until(lambda: not run.processes(), "every process to end", timeout=60)
        print(f"{fault}{' in start-up' * early}: over in {time.monotonic() - struck:.1f} s")
        self.cluster.mend("node2")
        (self.disk / "filler").unlink(missing_ok=True)

        status = run.status()
        assert result.code in (-signal.SIGKILL, expected if isinstance(expected, int) else 1), (
            result.output
        )
        if isinstance(expected, int):
            assert (status["state"], status["failure"]) == ("stopped", None), result.output
            assert status["step"] >= run.logged_step()
        else:
            assert status["state"] == "failed", result.output
            assert status["failure"]["kind"] == expected, status["failure"]
            assert rank is None or status["failure"]["rank"] == rank, status["failure"]
        self.counts.update([fault, *["(in start-up)"] * early])
        if list((run.path / "checkpoints").glob(".step-*")):
            self.counts["(left a half-written checkpoint)"] += 1

    def begin(self, run, over_ssh, early):
        old = {record["pid"] for record in run.rank_records().values()}
        where = ("-H", "node1:1,node2:1") if over_ssh else ("-n", 2)
        env = WIDE | {"PACE": "0.02"} | (self.cluster.env if over_ssh else {})
        prefix = self.cluster.prefix if over_ssh else ()
        process = start("run", self.config, *where, "--run-dir", run, env=env, prefix=prefix)
        step = max(run.steps(), default=0)

        def new_ranks():
            return len({record["pid"] for record in run.rank_records().values()} - old) == 2

        until(new_ranks, "the ranks", process)
        if not early:
            until(lambda: max(run.steps(), default=0) > step, "a new checkpoint", process)
        return process

    def strike(self, fault, run, launcher, rank):
        """Returns the rank that must be blamed, if one must."""
        records = run.rank_records()
        name, _, target = fault.partition(" to ")
        if fault == "ringleader stop":
            ringleader("stop", run, "--no-wait").expect(0)
        elif fault == "Ctrl-C":
            launcher.send_signal(signal.SIGINT)
        elif fault == "network partition":
            self.cluster.cut("node2")
            return 1
        elif fault == "full disk":
            with suppress(OSError), (self.disk / "filler").open("wb", buffering=0) as filler:
                while launcher.poll() is None:  # retention keeps freeing room
                    with suppress(OSError):
                        filler.write(bytes(1 << 20))
                    time.sleep(0.001)
            return 0
        elif fault == "SIGKILL during a save":
            while not list((run.path / "checkpoints").glob(".step-*")):
                assert launcher.poll() is None
            os.kill(records[0]["pid"], signal.SIGKILL)
            return 0
        elif target == "every process":
            family = [psutil.Process(launcher.pid)]
            family += family[0].children(recursive=True)
            for number in (signal.SIGSTOP, signal.SIGKILL):
                for process in family:
                    with suppress(psutil.NoSuchProcess):
                        process.send_signal(number)
            return None
        else:
            pids = {
                "the launcher": launcher.pid,
                "mpirun": psutil.Process(records[rank]["guard_pid"]).ppid(),
                "a guard": records[rank]["guard_pid"],
                "a rank": records[rank]["pid"],
            }
            os.kill(pids[target], signal.Signals[name])
        return None if target == "mpirun" else rank


@pytest.mark.parametrize("small_disk", ["64m"], indirect=True)
def test_no_fault_loses_work_misleads_or_leaves_a_process(tmp_path, small_disk):
    slurm_cluster.require()
    config = write_config(
        tmp_path,
        "tasks.py:Noisy",
        params={"train": 1003},
        train={
            "batch_size": 16,
            "length": 1500,
            "schedule": {"name": "cosine", "span": 1500, "warmup": 20},
        },
        log={"every": 7},
        validate={"every": 25},
        checkpoint={"every": 5},
        watchdog={"timeout": "6 s"},
        resources={"max_restarts": 0},
    )

    def complete(run):
        ringleader("run", config, "-n", 2, "--run-dir", run, env=WIDE).expect(0)
        assert not list(run.path.rglob("*.partial"))
        tables = [run.rows(split, ["elapsed"]) for split in ("train", "validation", "test")]
        return run.status()["weights_sha256"], tables, run.steps()

    unbroken = complete(Run(tmp_path / "unbroken"))
    with slurm_cluster.Cluster(tmp_path / "cluster") as cluster:
        campaign = Campaign(config, small_disk, cluster)
        for number in range(RUNS):
            run = Run(small_disk / f"run-{number}")
            faults = [fault for fault, (times, _) in FAULTS.items() for _ in range(times)]
            campaign.random.shuffle(faults)
            # The first checkpoint fixes the thread count, which ssh would choose otherwise.
            faults.remove("Ctrl-C")
            for fault in ("Ctrl-C", *faults):
                campaign.suffer(run, fault)
            assert complete(run) == unbroken
    print(*(f"{count:4}  {name}" for name, count in sorted(campaign.counts.items())), sep="\n")
