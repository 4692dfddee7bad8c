"""Faults at random moments. Every verdict must be right, and every run must end on one hash.

No periodic checkpoint is due, except for the faults that need a save to strike.

CAMPAIGN_SEED and CAMPAIGN_RUNS choose another campaign; `-s` shows each fault.
"""

import os
import random
import signal
import tempfile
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
    "lost node": (2, "lost"),
    "SIGSEGV to a rank": (2, "crash"),
    "exception in a step": (2, "error"),
    "NaN in a step": (1, "non_finite"),
    "endless loop in a step": (1, "hang"),
    "exception in a validation": (2, "error"),
    "SIGKILL in a validation": (2, "killed"),
}
WITH_SAVES = ("SIGKILL during a save", "full disk")
OVER_SSH = ("network partition", "lost node")
ONLY_IN_TRAINING = (
    *WITH_SAVES,
    *OVER_SSH,
    "SIGSEGV to a rank",
    *(x for x in FAULTS if " in " in x),
)
# No rank is left, or none has room to write.
BEYOND_RESCUE = ("SIGKILL to every process", "full disk")
MOST_REDONE = 2
# More steps than that lie between an attempt's start and its fault.
LEAD = 8


def saved_step(run):
    rescued = run.path.glob("failures/*.rescue/checkpoints/step-*")
    return max([0, *run.steps(), *(int(path.name.removeprefix("step-")) for path in rescued)])


class Campaign:
    def __init__(self, config, disk, cluster, strikes, seed):
        self.config, self.disk, self.cluster, self.strikes = config, disk, cluster, strikes
        self.seed, self.most_redone, self.longest = seed, Counter(), 0.0
        self.random = random.Random(seed)
        self.counts = Counter()

    def suffer(self, run, fault):
        expected, rank = FAULTS[fault][1], (self.counts[fault] + self.seed) % 2
        early = fault not in ONLY_IN_TRAINING and self.random.random() < 0.25 and bool(run.steps())
        before = saved_step(run)
        process = self.begin(run, fault, early)
        time.sleep(self.random.uniform(0, 3 if early else 0.5))
        struck = time.monotonic()
        rank = self.strike(fault, run, process, rank)
        result = finish(process)
        until(lambda: not run.processes(), "every process to end", timeout=60)
        seconds, begun = time.monotonic() - struck, self.begun()
        redone = max(begun, default=before) - saved_step(run)
        print(f"{fault}{' in start-up' * early}, rank {rank}: {seconds:.1f} s, {redone} redone")
        if fault == "lost node":
            self.cluster.revive(f"node{rank + 1}")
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
        assert not begun or begun[0] == before + 1, "it did not go on from the saved step"
        if fault not in BEYOND_RESCUE:
            assert redone <= MOST_REDONE, result.output
        self.most_redone[fault] = max(self.most_redone[fault], redone)
        self.longest = max(self.longest, seconds)
        self.counts.update([fault, *["(in start-up)"] * early])
        self.counts["(rank 0 at fault)"] += rank == 0 and not isinstance(expected, int)
        self.counts["(saved by rank 1)"] += saved_step(run) > max([before, *run.steps()])
        if list((run.path / "checkpoints").glob(".step-*")):
            self.counts["(left a half-written checkpoint)"] += 1

    def begun(self):
        """The steps that any rank of this attempt has begun, by the task's own notes."""
        text = (self.strikes / "begun").read_text()
        return list(map(int, text[: text.rfind("\n") + 1].split()))

    def begin(self, run, fault, early):
        for path in self.strikes.iterdir():
            path.unlink()
        (self.strikes / "begun").touch()
        old, over_ssh = {x["pid"] for x in run.rank_records().values()}, fault in OVER_SSH
        words = ["-H", "node1:1,node2:1"] if over_ssh else ["-n", 2]
        words += ["checkpoint.every=5"] * (fault in WITH_SAVES)
        env = WIDE | {"PACE": "0.02", "STRIKES": str(self.strikes)}
        env |= self.cluster.env if over_ssh else {}
        prefix = self.cluster.prefix if over_ssh else ()
        process = start("run", self.config, *words, "--run-dir", run, env=env, prefix=prefix)

        def new_ranks():
            return len({record["pid"] for record in run.rank_records().values()} - old) == 2

        until(new_ranks, "the ranks", process)
        if not early:
            until(lambda: len(set(self.begun())) > LEAD, "some steps", process)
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
        elif fault == "lost node":
            self.cluster.cut(f"node{rank + 1}")
            self.cluster.kill_node(f"node{rank + 1}")
        elif " in a " in fault:
            kind, _, where = fault.partition(" in a ")
            (self.strikes / "order").write_text(kind)
            (self.strikes / "order").rename(self.strikes / f"{where}-{rank}")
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


@pytest.mark.parametrize("seed", range(SEED, SEED + RUNS))
@pytest.mark.parametrize("small_disk", ["64m"], indirect=True)
def test_no_fault_loses_work_misleads_or_leaves_a_process(
    tmp_path, small_disk, seed, record_property
):
    slurm_cluster.require()
    config = write_config(
        tmp_path,
        "faults.py:Struck",
        params={"train": 1003},
        train={
            "batch_size": 16,
            "length": 2500,
            "schedule": {"name": "cosine", "span": 2500, "warmup": 20},
        },
        log={"every": 7},
        validate={"every": 25},
        checkpoint={"every": None, "keep_last": 1},
        watchdog={"timeout": "6 s"},
        resources={"max_restarts": 0},
    )

    def complete(run):
        env = WIDE | {"STRIKES": tempfile.mkdtemp(dir=tmp_path)}
        ringleader("run", config, "-n", 2, "--run-dir", run, env=env).expect(0)
        assert not list(run.path.rglob("*.partial"))
        tables = [run.rows(split, ["elapsed"]) for split in ("train", "validation", "test")]
        return run.status()["weights_sha256"], tables, run.steps()

    unbroken = complete(Run(tmp_path / "unbroken"))
    with slurm_cluster.Cluster(tmp_path / "cluster") as cluster:
        (tmp_path / "strikes").mkdir()
        campaign = Campaign(config, small_disk, cluster, tmp_path / "strikes", seed)
        run = Run(small_disk / "run")
        faults = [fault for fault, (times, _) in FAULTS.items() for _ in range(times)]
        campaign.random.shuffle(faults)
        # The first checkpoint fixes the thread count, which ssh would choose otherwise.
        faults.remove("Ctrl-C")
        for fault in ("Ctrl-C", *faults):
            campaign.suffer(run, fault)
        assert complete(run) == unbroken
    record_property("faults", dict(sorted(campaign.counts.items())))
    record_property("most steps redone", dict(campaign.most_redone.most_common()))
    record_property("most seconds from a fault to the job's end", round(campaign.longest, 1))
