"""`python -m ...reaper COMMAND`: run mpirun or srun, and end all that it leaves behind.

Only a subreaper finds the descendants that have lost their parent. That is a process of its own, so
that the children of the launcher's caller are never among them.
"""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

from ringleader.cluster import processes, protocol
from ringleader.cluster.run.rescue import RescueBoard

# Not the usual ones, which Slurm sends to every process of a job while its ranks are to save.
END, KILL = signal.SIGRTMIN + 1, signal.SIGRTMIN + 2
# Variables: the launch's rescue board, and the seconds that a rescue may take.
BOARD, BOUND = "RINGLEADER_RESCUE_BOARD", "RINGLEADER_RESCUE_SECONDS"


def main(command: list[str]) -> None:
    processes.adopt_orphans()
    heard: set[int] = set()
    for number in (END, KILL, *protocol.STOP_SIGNALS):
        signal.signal(number, lambda number, _: heard.add(number))
    board, seconds = os.environ.pop(BOARD, ""), float(os.environ.pop(BOUND, 0))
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
        elif starter.returncode:
            if starter.returncode < 0:  # killed: its guards need a moment to say so
                _wait_for_orphans(2)
            if board and _await_rescue(RescueBoard(Path(board)), seconds, heard):
                _wait_for_orphans(1)
        starter.terminate()
        deadline = time.monotonic() + 4
        while starter.poll() is None and time.monotonic() < deadline:
            if KILL in heard:  # mpirun sleeps between its signals to ranks that are dead already
                starter.send_signal(signal.SIGCHLD)
            time.sleep(0.02)
    finally:
        processes.kill_descendants()


def _wait_for_orphans(seconds: float) -> None:
    psutil.wait_procs(psutil.Process().children(), timeout=seconds)


def _await_rescue(board: RescueBoard, seconds: float, heard: set[int]) -> bool:
    """Ranks outlive their starter for it. Returns whether there was one."""

    def pause(seconds: float) -> None:
        if KILL in heard:
            raise InterruptedError
        time.sleep(seconds)

    if expected := board.read().expected:
        with suppress(InterruptedError):
            board.wait(int(os.environ[protocol.RANKS]), seconds, pause)
    return expected


if __name__ == "__main__":
    main(sys.argv[1:])
