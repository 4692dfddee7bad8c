"""`python -m ...reaper COMMAND`: run mpirun or srun, and end all that it leaves behind.

Only a subreaper finds the descendants that have lost their parent. That is a process of its own, so
that the children of the launcher's caller are never among them.
"""

import signal
import subprocess
import sys
from contextlib import suppress

import psutil

from ringleader.cluster import processes, protocol

# Not the usual ones, which Slurm sends to every process of a job while its ranks are to save.
END, KILL = signal.SIGRTMIN + 1, signal.SIGRTMIN + 2


def main(command: list[str]) -> None:
    processes.adopt_orphans()
    heard: set[int] = set()
    for number in (END, KILL, *protocol.STOP_SIGNALS):
        signal.signal(number, lambda number, _: heard.add(number))
    starter = subprocess.Popen(command, start_new_session=True)
    try:
        while starter.poll() is None and not heard & {END, KILL}:
            with suppress(subprocess.TimeoutExpired):
                starter.wait(0.1)
        if KILL in heard:
            # The guards, since mpirun would take two seconds over it. Their ranks follow.
            with suppress(psutil.Error):
                for guard in psutil.Process(starter.pid).children():
                    guard.kill()
        elif (starter.returncode or 0) < 0:  # killed: its guards need a moment to say so
            psutil.wait_procs(psutil.Process().children(), timeout=2)
        starter.terminate()
        with suppress(subprocess.TimeoutExpired):
            starter.wait(4)
    finally:
        processes.kill_descendants()


if __name__ == "__main__":
    main(sys.argv[1:])
