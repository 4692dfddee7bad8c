"""What a batch script tells Python, and the answer that it gets back.

A queued script meets whatever Ringleader is installed when it starts. So an option may be added
if it has a default, any other change needs a new PROTOCOL, and ENTRY never moves.
"""

import argparse
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Self

from ringleader.cluster.protocol import ANSWER_MARK, Exit
from ringleader.cluster.requests import Kind
from ringleader.configs.errors import UsageError

ENTRY = "ringleader.launcher.slurm.entry"
PROTOCOL = 1


@dataclass(frozen=True, kw_only=True)
class ScriptCall:
    moment: Literal["begin", "terminated", "end"]
    kind: Kind
    run_dir: str
    code: str  # the snapshot's folder, if there is one yet
    launch: str
    id: str  # Slurm's
    seen: str  # what squeue said
    warned: bool  # of the time limit
    seconds: int  # since the script, or its last launch, began
    ranks: int
    margin: int
    continuation: Literal["requeue", "chain", "none"]
    sbatch_args: Sequence[str] = ()
    began: float | None = None  # when the script did, by its node's clock
    allocation: str = ""  # what `scontrol show job` said
    nodes: str = ""  # what sinfo said

    @classmethod
    def parse(cls, arguments: Sequence[str]) -> Self:
        protocol, *rest = arguments or [""]
        if protocol != f"--protocol={PROTOCOL}":
            raise UsageError(
                f"this batch script was written by another Ringleader ({protocol}), and this one "
                f"knows --protocol={PROTOCOL}; install that one, or submit the job again"
            )
        parser = argparse.ArgumentParser(prog=ENTRY)
        parser.add_argument("moment", choices=("begin", "terminated", "end"))
        for name in ("run-dir", "code", "launch", "id", "seen", "continuation"):
            parser.add_argument(f"--{name}", required=True)
        for name in ("seconds", "ranks", "margin"):
            parser.add_argument(f"--{name}", type=int, required=True)
        parser.add_argument("--kind", type=Kind, required=True)
        parser.add_argument("--warned", type=bool, required=True)
        parser.add_argument("--sbatch-arg", dest="sbatch_args", action="append", default=[])
        parser.add_argument("--began", type=lambda text: float(text) if text else None)
        parser.add_argument("--allocation", default="")
        parser.add_argument("--nodes", default="")
        return cls(**vars(parser.parse_args(rest)))


@dataclass(frozen=True)
class ScriptAnswer:
    exit: Exit | None = None  # None starts the ranks
    requeue: bool = False
    minutes: int = 0  # a new, lower time limit
    cancel: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()  # the whole list of nodes that `waiting` jobs are to avoid
    waiting: tuple[str, ...] = ()

    def __str__(self) -> str:
        step = "start" if self.exit is None else int(self.exit)
        line = f"{step} {'yes' if self.requeue else 'no'} {self.minutes} {' '.join(self.cancel)}"
        if not self.waiting:
            return line
        return f"{line}\n{ANSWER_MARK}{','.join(self.exclude)} {' '.join(self.waiting)}"
