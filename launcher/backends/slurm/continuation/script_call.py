"""What a batch script tells Python, and the answer that it gets back.

A queued script meets whatever Ringleader is installed when it starts. So an option may be added
if it has a default, any other change needs a new PROTOCOL, and ENTRY never moves.

A script of protocol 1 tries a requeue once, and never tells what came of it. One of protocol 2 runs
the commands that it is given. After a `Step` it reports the same moment again, with Slurm's reply.
"""

import argparse
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Literal, NamedTuple, Self

from ringleader.cluster.protocol import ANSWER_MARK, Exit
from ringleader.cluster.requests import Kind
from ringleader.configs.errors import UsageError

ENTRY = "ringleader.launcher.slurm.entry"
PROTOCOL = 2


class Step(StrEnum):
    """A way to have the job go on in another allocation."""

    REQUEUE = "requeue"  # only if it still runs, so a job that was just cancelled stays so
    REQUEUE_ENDING = "requeue-ending"
    SUBMIT = "submit"


class Reply(NamedTuple):
    step: Step
    code: int
    text: str

    @classmethod
    def parse(cls, word: str) -> Self:
        step, code, text = word.split(":", 2)
        return cls(Step(step), int(code), text.strip())


@dataclass(frozen=True, kw_only=True)
class ScriptCall:
    protocol: int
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
    reservation: str = ""  # what `scontrol show reservation` said
    after: str = ""  # the job that this one follows
    after_state: str = ""  # how that ended
    replies: Sequence[Reply] = ()  # to the steps of this launch
    impatient: bool = False  # the script has stopped waiting for the controller
    mail: str = ""  # the MailType for the run's end
    after_runs: Sequence[str] = ()  # the run folders of --after
    after_any: bool = False

    @property
    def terminated_unseen(self) -> bool:
        """SIGTERM came and squeue said nothing: every script then adds a blank and sinfo's word."""
        return self.seen.startswith(" ")

    @classmethod
    def parse(cls, arguments: Sequence[str]) -> Self:
        protocol, *rest = arguments or [""]
        known = {f"--protocol={number}": number for number in range(1, PROTOCOL + 1)}
        if protocol not in known:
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
        for name in ("allocation", "nodes", "reservation", "after", "after-state", "mail"):
            parser.add_argument(f"--{name}", default="")
        parser.add_argument("--kind", type=Kind, required=True)
        parser.add_argument("--warned", type=bool, required=True)
        parser.add_argument("--sbatch-arg", dest="sbatch_args", action="append", default=[])
        parser.add_argument("--after-run", dest="after_runs", action="append", default=[])
        parser.add_argument("--after-any", action="store_true")
        parser.add_argument("--began", type=lambda text: float(text) if text else None)
        parser.add_argument(
            "--reply", dest="replies", type=Reply.parse, action="append", default=[]
        )
        parser.add_argument("--impatient", type=lambda text: text == "1", default=False)
        return cls(protocol=known[protocol], **vars(parser.parse_args(rest)))


@dataclass(frozen=True)
class ScriptAnswer:
    exit: Exit | None = None  # None starts the ranks
    requeue: bool = False  # for protocol 1
    minutes: int = 0  # a new, lower time limit
    cancel: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()  # the whole list of nodes that `waiting` jobs are to avoid
    waiting: tuple[str, ...] = ()
    updates: tuple[tuple[str, str], ...] = ()  # a job and its new setting, for protocol 2
    release: tuple[str, ...] = ()  # for protocol 2
    step: tuple[Step, str] | None = None  # with its command, for protocol 2

    def text(self, call: ScriptCall | None = None) -> str:
        """Each line after its mark. A command's words hold no blanks."""
        lines = self._commands(call.id) if call and call.protocol > 1 else self._fields()
        return "\n".join(ANSWER_MARK + line for line in lines)

    @property
    def _next(self) -> str:
        return "start" if self.exit is None else str(int(self.exit))

    def _commands(self, job: str) -> list[str]:
        if self.step:
            return [f"again {self.step[0]}", self.step[1]]
        updates = [(one, f"ExcNodeList={','.join(self.exclude)}") for one in self.waiting]
        updates += [(job, f"TimeLimit={self.minutes}")] if self.minutes else []
        lines = [f"scontrol update JobId={one} {new}" for one, new in (*updates, *self.updates)]
        lines += [f"scontrol release {one}" for one in self.release]
        return [self._next, *lines, *([f"scancel {' '.join(self.cancel)}"] if self.cancel else [])]

    def _fields(self) -> list[str]:
        requeue = "yes" if self.requeue else "no"
        lines = [f"{self._next} {requeue} {self.minutes} {' '.join(self.cancel)}"]
        return lines + [f"{','.join(self.exclude)} {' '.join(self.waiting)}"] * bool(self.waiting)
