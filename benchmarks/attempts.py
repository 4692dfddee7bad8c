"""How `status`, `report` and a batch script's calls grow with the attempts of 1,024 ranks."""

import os
import shutil
import sys
from functools import partial
from pathlib import Path

from benchmarks import growth
from benchmarks.launching import LAUNCHER

RANKS, ATTEMPTS = 1024, 5


def main(rounds: int) -> None:
    facts = "--run-dir=run --code= --id=1 --seen= --seconds=0 --warned= --kind=train --margin=120"
    hook = (sys.executable, "-m", "ringleader.launcher.slurm.entry", "--protocol=1")
    words = (*facts.split(), f"--ranks={RANKS}", "--continuation=requeue")
    commands = {
        "status": (*LAUNCHER, "status", "run"),
        "report": (*LAUNCHER, "report", "run"),
        "the script's end": (*hook, "end", "--launch=job.1-999-1", *words),
        "the script's begin": (*hook, "begin", "--launch=job.1-999-1", *words),
    }
    title = f"{RANKS:,} ranks, {ATTEMPTS} and {10 * ATTEMPTS} failed attempts"
    growth.compare(title, partial(_prepare, "new"), commands, rounds)
    # With no summaries, each attempt that the report shows costs the reading of its ranks' records.
    title, report = f"{title}, as release 0.1.0 wrote them", {"report": commands.pop("report")}
    growth.compare(title, partial(_prepare, "released"), commands, rounds)
    growth.compare(title, partial(_prepare, "released"), report, rounds, 10)


def _prepare(kind: str, folder: Path, scale: int) -> None:
    growth.cost((sys.executable, "-m", "benchmarks.attempts", kind, str(scale)), folder)


def _synthesise(released: bool, scale: int) -> None:
    """In each attempt one rank is killed, and every other leaves a record under failures/."""
    from ringleader.cluster.run.records import JobRecord
    from tests.rigs.records import Records

    shutil.copytree(growth.SAMPLE, "run", ignore=shutil.ignore_patterns("jobs", "launches"))
    records = Records("run", [f"node{rank // 8:03}" for rank in range(RANKS)], released)
    records.run.attempts.clear()
    facts = {"directory": os.getcwd(), "ranks": RANKS, "host": "login"}
    job = JobRecord(id="job", backend="slurm", created=0, slurm_job_ids=["1"], **facts)
    job.write(records.folder.job_record("job"))
    config = records.folder.config.read_text().replace("length: 12", "length: 99999")
    records.folder.job_config("job").write_text(config)
    for number in [*range(ATTEMPTS * scale - 1), 999]:
        steps = (100 * number, 100 * number + 100)
        ending = {"kind": "killed", "culprit": 8 * number % RANKS, "saved": steps[1]}
        records.launch(f"job.1-{number}-1", 100.0 * number, steps=steps, **ending)


if __name__ == "__main__":
    _synthesise(sys.argv[1] == "released", int(sys.argv[2]))
