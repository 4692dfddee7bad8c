"""The batch scripts of release 0.1.0 report to this path, and name their work by its module."""

import sys

from ringleader.cluster.requests import RELEASED_MODULES
from ringleader.launcher.slurm.entry import main

if __name__ == "__main__":
    kinds = {f"--module={module}": f"--kind={kind}" for module, kind in RELEASED_MODULES.items()}
    main(["--protocol=1", *(kinds.get(word, word) for word in sys.argv[1:])])
