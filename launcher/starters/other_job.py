"""Starting ranks on the hosts of a PBS, LSF or Grid Engine job.

Many sites allow no ssh there. So mpirun chooses the way, and the hosts are asked through mpirun.
"""

import json
import os
import re
import subprocess
import sys
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

from ringleader.cluster.hosts import distribute
from ringleader.cluster.processes import kill_tree
from ringleader.cluster.supervision.failing_hosts import slots_without
from ringleader.configs.errors import UsageError
from ringleader.launcher.gpus import count_gpus, refuse_shared_gpus
from ringleader.launcher.jobs.job import Job
from ringleader.launcher.messages import tell
from ringleader.launcher.starters import host_report, mpi
from ringleader.launcher.starters.host_report import HostReport
from ringleader.launcher.starters.line import MpirunLine, StartLine, in_other_job
from ringleader.launcher.starters.schedulers import SchedulerJob
from ringleader.launcher.starters.ssh import forwarded_names, needs_of, refuse_hosts
from ringleader.launcher.target import Flags

_ANSWER_SECONDS = 60
# The scheduler sets these for each host. PBS names GPUs by their UUIDs, which no other host has.
_OF_ONE_HOST = re.compile(r"(CUDA|ROCR|HIP)_VISIBLE_DEVICES.*|(LSB|SGE)_.*")


@dataclass(frozen=True)
class InOtherJob:
    job: SchedulerJob
    flags: Flags
    slots: dict[str, int] = field(default_factory=dict)  # one rank in each
    room: dict[str, int] = field(default_factory=dict)  # unused slots too
    gpus: dict[str, int] = field(default_factory=dict)
    asked: int | None = None  # by -n or -H
    same_gpus: bool = False  # whether this host's CUDA_VISIBLE_DEVICES is for all

    @classmethod
    def planned(
        cls, job: SchedulerJob, flags: Flags, ranks: int | None, named: dict[str, int] | None
    ) -> Self:
        """A rank for each GPU, else for each task, unless -n or -H have `named` the slots."""
        plan, hosts = cls(job, flags), named or job.tasks
        on_cpus = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
        reports = {} if on_cpus else plan._ask(hosts)
        gpus = {host: report.gpus for host, report in reports.items() if report.gpus}
        untold = [host for host in gpus if not reports[host].told_which]
        if untold and "CUDA_VISIBLE_DEVICES" in os.environ:
            if named:
                gpus |= dict.fromkeys(untold, count_gpus())
            else:
                _refuse_others_gpus(job, {host: gpus[host] for host in untold})
        room = named or gpus or job.tasks
        if idle := [host for host in hosts if host not in room]:
            tell(f"note: no rank on {', '.join(idle)}, where nvidia-smi shows the job no GPU")
        slots = distribute(room, ranks or sum(room.values()))
        same_gpus = on_cpus or bool(named and untold)
        return replace(plan, slots=slots, room=room, gpus=gpus, asked=ranks, same_gpus=same_gpus)

    @property
    def ranks(self) -> int:
        return sum(self.slots.values())

    def line(self, added: Iterable[str]) -> StartLine:
        return self._line(self.slots, added)

    def check(self, job: Job) -> None:
        for host, ranks in self.slots.items():
            refuse_shared_gpus(ranks, self.gpus.get(host, 0), host, "start fewer, or allocate more")
        with needs_of(job) as needs:
            reports = self._ask(self.slots, needs)
        refuse_hosts({host: needs[x.missing[0]] for host, x in reports.items() if x.missing})

    def options(self) -> dict[str, Any]:
        """No hosts: the job in which the run is resumed will have others."""
        return {"ranks": self.asked}

    def without(self, hosts: Collection[str]) -> Self | None:
        slots = slots_without(hosts, self.room, self.ranks)
        return replace(self, slots=slots) if slots else None

    def _line(self, slots: Mapping[str, int], added: Iterable[str] = ()) -> MpirunLine:
        names = [name for name in forwarded_names() if not _OF_ONE_HOST.fullmatch(name)]
        if self.same_gpus and "CUDA_VISIBLE_DEVICES" in os.environ:
            names.append("CUDA_VISIBLE_DEVICES")
        # qrsh and blaunch would be given any option that is meant for ssh.
        port = ["-p", str(self.flags.ssh_port)] if self.flags.ssh_port else []
        line = in_other_job(mpi.find_mpirun(), slots, port, list(dict.fromkeys([*names, *added])))
        # Open MPI 4 cuts the domain off some lists of hosts and not off others. Version 5 is
        # consistent, and if told to keep domains may take its own host for another.
        if not line.mpirun.has_prrte and any("." in host for host in self.job.tasks):
            return replace(line, settings={**line.settings, "orte_keep_fqdn_hostnames": "1"})
        return line

    def _ask(self, hosts: Collection[str], paths: Iterable[str] = ()) -> dict[str, HostReport]:
        # Mapped by slot, Open MPI 4 numbers the ranks in the scheduler's order of the hosts.
        order = [host for host in self.job.tasks if host in hosts]
        line = replace(self._line(dict.fromkeys(order, 1)), arguments=self.flags.mpi_words())
        if interface := self.flags.network_interface:
            line = line.confined_to(interface)
        seconds = self.flags.start_timeout or _ANSWER_SECONDS
        command = [*line.words(), sys.executable, "-P", "-m", host_report.__name__, *paths]
        output, errors = _run(command, seconds)
        answers = re.findall(f"{host_report.MARK}(.*)", output)
        reports = sorted(HostReport(*json.loads(answer)) for answer in answers)
        if len(reports) == len(order):
            return dict(zip(order, reports, strict=True))
        said = [text for text in errors.splitlines() if text.strip("- ")][:6]
        raise UsageError(
            "\n  ".join([f"mpirun cannot start ranks on the hosts of {self.job.name}:", *said])
            + "\nit needs an MPI that was built for this scheduler, or else ssh to each host "
            "without a prompt, and this Python and MPI at the same paths there"
        )


def _run(command: list[str], seconds: int) -> tuple[str, str]:
    with subprocess.Popen(
        command,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        errors="replace",
        start_new_session=True,  # without a terminal, ssh fails where it would prompt
    ) as mpirun:
        try:
            return mpirun.communicate(timeout=seconds)
        except subprocess.TimeoutExpired:
            return "", f"no answer within {seconds} s (--start-timeout)"
        finally:
            if mpirun.poll() is None:  # each ssh of its would outlive it
                kill_tree(mpirun.pid)


def _refuse_others_gpus(job: SchedulerJob, seen: Mapping[str, int]) -> None:
    """A rank that came by ssh is outside the scheduler's hold, and sees other jobs' GPUs too."""
    own = count_gpus()
    if host := next((host for host, count in seen.items() if count > own), None):
        raise UsageError(
            f"{job.name} has {own} of this host's GPUs, but nothing tells a rank on {host} which "
            f"of the {seen[host]} there are the job's; ask for whole nodes, use an MPI that was "
            "built for this scheduler, or name the hosts with -H to give each this host's "
            "CUDA_VISIBLE_DEVICES"
        )
