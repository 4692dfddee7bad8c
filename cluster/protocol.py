"""Exit codes, signals and environment variables that launcher, guard and rank agree on."""

import signal
from enum import IntEnum


class Exit(IntEnum):
    FINISHED = 0
    FAILED = 1
    USAGE = 2
    INTERRUPTED = 75  # by the scheduler: continue me
    STOPPED = 130  # on purpose: resumable, never continued automatically


# What each signal to a rank asks for. SIGTERM comes from schedulers; the launcher turns its own
# SIGTERM into a stop request instead of passing it on.
STOP_SIGNALS = {
    signal.SIGINT: Exit.STOPPED,
    signal.SIGTERM: Exit.INTERRUPTED,
    signal.SIGUSR1: Exit.INTERRUPTED,
    signal.SIGUSR2: Exit.INTERRUPTED,
}
# Makes a rank print the Python stack of every thread.
STACK_SIGNAL = signal.SIGRTMIN + 7

# Set by the launcher. A job is one `run` or `submit`; each time that it starts the ranks is a
# launch, named `<job>.<suffix>`.
LAUNCH = "RINGLEADER_LAUNCH"
RANKS = "RINGLEADER_RANKS"
# Rank 0's standard input is a pipe from the launcher; its end means that the launcher died.
TETHER = "RINGLEADER_TETHER"
# The launcher draws a progress bar: rank 0 prints progress as PROGRESS_MARK and one JSON object.
PROGRESS = "RINGLEADER_PROGRESS"
PROGRESS_MARK = "\x1e"
# An answer follows this mark, on one line among whatever else is printed.
ANSWER_MARK = "ringleader-answer: "
# A user's script in another environment tells its guard of a failure in the same way.
FAILURE_MARK = "\x1dringleader-failure: "
# Set by the user: ranks may share a GPU, which is slow, but good for tests.
SHARE_GPUS = "RINGLEADER_SHARE_GPUS"
# Set by the guard: the file behind its rank's Heartbeat.
HEARTBEAT = "RINGLEADER_PULSE"
# For a script in a scaling study, that file follows this mark and the warm-up and timed steps, as
# in "steps-to-time=10,50:/proc/...". So no other job inherits them, and a Ringleader that is too
# old to time the script fails in `init`, before it can train in earnest.
MEASURE_MARK = "steps-to-time="
# Set for a user's own command: its run folder.
RUN_DIR = "RINGLEADER_RUN_DIR"
# With a name of `paths` after it, in capitals: where the command finds that, staged or not.
PATH_PREFIX = "RINGLEADER_PATH_"
# Added to a rank's arguments: do nothing but remove the job's staged data from this node.
UNSTAGE = "--unstage"
UNSTAGE_SECONDS = 60


def job_of(launch: str) -> str:
    return launch.partition(".")[0]
