"""The `ringleader` program's own start-up, which is part of the time of the first job it runs."""

import time

_unclaimed = False


def count_it() -> None:
    """Not for a library's caller, whose process may be of any age."""
    global _unclaimed
    _unclaimed = True


def claim() -> float | None:
    """The seconds since this process started, if they count and no job has claimed them."""
    import psutil  # most commands have no need of it

    global _unclaimed
    counts, _unclaimed = _unclaimed, False
    since_boot = psutil.Process().create_time() - psutil.boot_time()
    return max(0.0, time.clock_gettime(time.CLOCK_BOOTTIME) - since_boot) if counts else None
