"""Starting ranks on other hosts over ssh, once each host has shown that it can take them."""

import os
import re
import shlex
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Collection, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, Self

import psutil

from ringleader.cluster.hosts import Hosts
from ringleader.cluster.supervision.failing_hosts import slots_without
from ringleader.configs.errors import UsageError
from ringleader.launcher import gpus
from ringleader.launcher.jobs.job import Job
from ringleader.launcher.messages import abridged
from ringleader.launcher.starters import mpi
from ringleader.launcher.starters.line import StartLine, over_ssh

ANSWER_SECONDS = 20
_AT_ONCE = 64
_MARK = "ringleader-probe:"
# What describes this host, this login or this shell. mpirun passes on its own variables itself.
_NOT_FORWARDED = re.compile(
    r"_|HOME|USER|LOGNAME|SHELL|MAIL|HOST|HOSTNAME|PWD|OLDPWD|SHLVL|PS[0-4]|PROMPT_COMMAND"
    r"|TERM|LS_COLORS|DISPLAY|WAYLAND_DISPLAY|XAUTHORITY|TMPDIR|TMP|TEMP|STY|KRB5CCNAME"
    r"|XDG_RUNTIME_DIR|NCCL_HOSTID|NVIDIA_VISIBLE_DEVICES"
    r"|(SSH_|XDG_SESSION_|DBUS_|GPG_|TMUX|SLURM|PBS_|PMI_|PMIX_|OMPI_|HYDRA_).*"
)


def forwarded_names(environment: Mapping[str, str] = os.environ) -> list[str]:
    # Exported shell functions have names such as BASH_FUNC_module%%.
    names = (name for name in environment if name.isidentifier())
    return sorted(name for name in names if not _NOT_FORWARDED.fullmatch(name))


def is_this_host(name: str) -> bool:
    own = socket.gethostname()
    addresses = {entry.address for link in psutil.net_if_addrs().values() for entry in link}
    return name in ("localhost", own, own.partition(".")[0], *addresses)


@contextmanager
def needs_of(job: Job) -> Iterator[dict[str, str]]:
    """The paths that each host must have meanwhile, and what to say of a host that lacks one."""
    directory, folder = job.directory, job.folder.path
    nearest = next(path for path in (folder, *folder.parents) if path.is_dir())
    try:
        witness = tempfile.NamedTemporaryFile(dir=nearest, prefix=".ringleader-")  # noqa: SIM115
    except OSError as error:
        raise UsageError(f"cannot make the run folder {folder}: {error.strerror}") from None
    with witness:
        yield {
            sys.executable: f"it has no {sys.executable}; install it at the same path there",
            mpi.find_mpirun().path: "it has no MPI at the same path as this host; install it",
            str(directory): f"it has no {directory}; start from a folder that it shares",
            witness.name: f"it does not share {nearest}; choose a --run-dir that all hosts see",
        }


def refuse_hosts(problems: Mapping[str, str]) -> None:
    if lines := [f"{host}: {problem}" for host, problem in problems.items()]:
        raise UsageError("\n  ".join(["ranks cannot start on:", *abridged(lines, 10)]))


def _ssh(port: int | None, seconds: int) -> list[str]:
    """ssh as mpirun will call it. It never prompts, since nobody could answer."""
    agent = os.environ.get("OMPI_MCA_plm_rsh_agent", "ssh").partition(":")[0].strip() or "ssh"  # noqa: SIM112
    own = os.environ.get("OMPI_MCA_plm_rsh_args", "").split()  # noqa: SIM112
    own += ["-p", str(port)] if port else []
    return [agent, *own, "-o", "BatchMode=yes", "-o", f"ConnectTimeout={max(seconds * 3 // 4, 1)}"]


@dataclass(frozen=True)
class OverSsh:
    slots: dict[str, int]  # one rank in each
    port: int | None = None
    seconds: int = ANSWER_SECONDS  # for a host to answer
    listed: dict[str, int] = field(default_factory=dict, compare=False)  # unused slots too

    @property
    def ranks(self) -> int:
        return sum(self.slots.values())

    def line(self, added: Iterable[str]) -> StartLine:
        names = list(dict.fromkeys([*forwarded_names(), *added]))
        return over_ssh(mpi.find_mpirun(), self.slots, _ssh(self.port, self.seconds)[1:], names)

    def check(self, job: Job) -> None:
        with needs_of(job) as needs:
            self._survey(needs)

    def options(self) -> dict[str, Any]:
        return {"hosts": str(Hosts(self.slots, counted=True))}

    def without(self, hosts: Collection[str]) -> Self | None:
        slots = slots_without(hosts, self.listed, self.ranks)
        return replace(self, slots=slots) if slots else None

    def _survey(self, needs: dict[str, str]) -> None:
        problems: dict[str, str] = {}

        def look(host: str) -> None:
            # Hosts that wait their turn behind unreachable ones would only delay the news.
            if not problems or time.monotonic() < begun + 5:
                try:
                    self._look_at(host, needs)
                except UsageError as error:
                    problems[host] = str(error)

        begun = time.monotonic()
        with ThreadPoolExecutor(_AT_ONCE) as pool:
            list(pool.map(look, self.slots))
        refuse_hosts({host: problems[host] for host in self.slots if host in problems})

    def _look_at(self, host: str, needs: dict[str, str]) -> None:
        if is_this_host(host):
            listing = gpus.gpu_listing() or ""
        else:
            tests = [
                f"test -e {shlex.quote(path)} || echo {_MARK}{n}" for n, path in enumerate(needs)
            ]
            listing = _run_on(host, [*tests, shlex.join(gpus.LIST_GPUS)], self.port, self.seconds)
            if lacking := re.search(rf"{_MARK}(\d)", listing):
                raise UsageError(list(needs.values())[int(lacking[1])])
        gpus.refuse_shared_gpus(
            self.slots[host], gpus.count_visible(listing), "it", "lower its slots"
        )


def _run_on(host: str, lines: list[str], port: int | None, seconds: int) -> str:
    agent, *options = _ssh(port, seconds)
    # The script goes through standard input, so that the login shell may be of any kind.
    script = "\n".join([*lines, f"echo {_MARK}done\n"])
    try:
        done = subprocess.run(
            [*agent.split(), *options, host, "sh"],
            input=script,
            capture_output=True,
            text=True,
            errors="surrogateescape",
            timeout=seconds,
        )
    except subprocess.TimeoutExpired:
        raise UsageError(_unreachable(host, f"no answer within {seconds} s")) from None
    except FileNotFoundError:
        raise UsageError(f"there is no {agent} on this host to reach it; install it") from None
    if f"{_MARK}done" in done.stdout:
        return done.stdout
    said = done.stderr.strip().splitlines() or [f"ssh ended with code {done.returncode}"]
    raise UsageError(_unreachable(host, said[-1].strip().rstrip(".")))


def _unreachable(host: str, reason: str) -> str:
    remedy = f"`ssh {host} true` must work without a prompt"
    if "Host key" in reason:
        remedy = f"run `ssh {host}` once, and check its key"
    elif "Permission denied" in reason:
        remedy = f"let it accept your key: `ssh-copy-id {host}`"
    return f"unreachable ({reason}); {remedy}"
