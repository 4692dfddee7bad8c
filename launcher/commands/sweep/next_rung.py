"""`python -m ...next_rung SEARCH TRIED`: the work of a follow-up, once so many rungs have ended."""

import sys
from pathlib import Path

from ringleader.cluster.protocol import Exit
from ringleader.configs.errors import UsageError, WorkError
from ringleader.launcher.commands.sweep.follow_up import Plan, restore_environment
from ringleader.launcher.commands.sweep.halving import Halving
from ringleader.launcher.commands.sweep.running import Runner
from ringleader.launcher.console import show_messages
from ringleader.launcher.messages import tell
from ringleader.launcher.target import Target


def main(search: Path, tried: int) -> Exit:
    """How the points have fared is their own outcome, and not this job's."""
    restore_environment()
    show_messages()
    try:
        plan = Plan.of(search)
        runner = Runner(Target(submit=True, sbatch_args=plan.sbatch_args), plan.limit)
        Halving(plan.read_points(search), runner, tried=tried).run()
    except (UsageError, WorkError) as error:
        tell(f"error: {error}\nthe sweep command, given again, goes on from here")
        return Exit.FAILED
    return Exit.FINISHED


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), int(sys.argv[2])))
