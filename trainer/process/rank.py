"""A rank's life from the fork to its exit: join the others, work, and tell the guard."""

import logging
import os
import sys
import time
from collections.abc import Callable
from typing import NoReturn

from ringleader.cluster.guard.failures import as_failure
from ringleader.cluster.guard.guard import heed_signals
from ringleader.cluster.guard.heartbeat import Heartbeat
from ringleader.cluster.placement import Started
from ringleader.cluster.protocol import Exit
from ringleader.configs.schema import Config
from ringleader.trainer.distributed.world import World


def run_rank(
    heartbeat: Heartbeat, started: Started, config: Config, work: Callable[[World], Exit]
) -> NoReturn:
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(line_buffering=True, errors="backslashreplace")  # type: ignore[union-attr]
    logging.getLogger("ringleader").addHandler(logging.StreamHandler(sys.stdout))
    heed_signals(heartbeat, started.rank)
    try:
        world = World(heartbeat, started, config)
        world.leave(work(world))
    except BaseException as error:
        sys.stdout.flush()
        heartbeat.report(as_failure(error, heartbeat))
        # The guard records the failure and then kills this process.
        time.sleep(60)
    sys.stdout.flush()
    # The interpreter's own exit would wait for input threads, and for ranks that may be gone.
    os._exit(heartbeat.ending if heartbeat.ending is not None else Exit.FAILED)
