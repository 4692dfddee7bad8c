"""Variables that Python and glibc read only as a process starts."""

import os
import sys

# With fewer misses of the TLB, the update and the exchange of a large model are quicker. glibc asks
# for these pages from 2.35 on, where the kernel gives them on request.
HUGE_PAGES = {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}


def user_tunes_malloc() -> bool:
    return any(name.startswith("MALLOC_") for name in os.environ)


def restart_with_variables() -> None:
    """Start the same process again if one is missing. A user's own value stands."""
    missing = {}
    # Python would draw a new order for sets of strings in each process.
    if not os.environ.get("PYTHONHASHSEED", "").isdecimal():
        missing["PYTHONHASHSEED"] = "0"
    if "GLIBC_TUNABLES" not in os.environ and not user_tunes_malloc():
        missing |= HUGE_PAGES
    if missing and any(word.startswith("ringleader.trainer") for word in sys.orig_argv):
        os.environ.update(missing)
        os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:]])
