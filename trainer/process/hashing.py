"""One order for sets of strings in every process of every run. Python draws a new one each time."""

import os
import sys


def fix_string_hashing() -> None:
    """Python reads the seed only as it starts, so this may start the same process again."""
    is_ours = any(word.startswith("ringleader.trainer") for word in sys.orig_argv)
    if is_ours and not os.environ.get("PYTHONHASHSEED", "").isdecimal():
        os.environ["PYTHONHASHSEED"] = "0"
        os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:]])
