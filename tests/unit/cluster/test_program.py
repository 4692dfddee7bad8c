"""Slurm's warning goes to a program behind a container's runtime only if it listens."""

import subprocess
import sys

import psutil
import pytest

from ringleader.cluster.guard.heartbeat import Heartbeat
from ringleader.cluster.program.policy import ProgramPolicy
from ringleader.cluster.protocol import Exit
from ringleader.cluster.run.folder import RunFolder

RUNTIME = """
import signal, subprocess, sys
for name in ("SIGUSR1", "SIGTERM", "SIGVTALRM", "SIGXCPU"):
    signal.signal(getattr(signal, name), lambda number, _: child.send_signal(number))
child = subprocess.Popen([sys.executable, "-c", *sys.argv[1:]])
sys.exit(child.wait())
"""
INSIDE = """
import select, signal, sys
for name in sys.argv[1:]:
    signal.signal(getattr(signal, name), lambda number, _: sys.exit(number))
print(flush=True)
select.select([], [], [], 2)
"""


@pytest.mark.parametrize(("handlers", "code"), [([], 0), (["SIGTERM"], 15), (["SIGUSR1"], 10)])
def test_the_handlers_inside_count_and_not_the_runtimes(tmp_path, handlers, code):
    heartbeat, command = Heartbeat(), [sys.executable, "-c", RUNTIME, INSIDE, *handlers]
    heartbeat.ask_to_stop(Exit.INTERRUPTED, "time limit")
    with subprocess.Popen(command, stdout=subprocess.PIPE) as runtime:
        runtime.stdout.readline()
        ProgramPolicy(RunFolder.at(tmp_path), 10).relay(
            heartbeat, psutil.Process(runtime.pid), False
        )
    assert runtime.returncode == code
