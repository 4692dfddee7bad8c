"""`python -P -m ringleader.launcher.jobs.frozen SNAPSHOT -m MODULE ...`: run a module with the
user's code taken from a snapshot. An argument gets through containers and ssh; PYTHONPATH may not.
"""

import os
import runpy
import sys
from pathlib import Path

from ringleader.launcher.jobs.snapshot import Snapshot

if __name__ == "__main__":
    _, code, _, *sys.argv = sys.argv
    sys.path[:0] = map(str, Snapshot.at(Path(code)).import_path)
    sys.path.append(os.getcwd())  # last, for whatever the snapshot had no reason to take
    sys.dont_write_bytecode = True  # ranks write nowhere in the run folder but to their logs
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
