"""How many GPUs this host offers, without loading TensorFlow."""

import os
import shutil
import subprocess
from itertools import takewhile


def count_gpus() -> int:
    if shutil.which("nvidia-smi") is None:
        return 0
    try:
        listing = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True, timeout=30)
    except (OSError, subprocess.TimeoutExpired):
        return 0
    present = sum(line.startswith("GPU ") for line in listing.stdout.splitlines())
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is None or not present:
        return present
    # CUDA ignores an invalid entry, such as -1, and everything after it.
    names = (name.strip() for name in visible.split(","))
    return len(list(takewhile(lambda name: name and not name.startswith("-"), names)))
