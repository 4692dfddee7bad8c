"""A real Slurm cluster on one machine: a login node, and compute nodes with slurmd and sshd.

Nothing of it shows in the machine's network or configuration, so several can run at once.

On any machine, a node has 4 cores of 2 threads under task/affinity, which node_cpus.c folds onto
the real CPUs. Jobs belong to an ordinary user with Lmod, who exists only on these hosts and owns
the tests' folders through an ID-mapped mount. Without such mounts root submits, with a warning
that fails CI.
"""

import contextlib
import functools
import os
import shutil
import signal
import subprocess
import sys
import time
from collections import namedtuple
from pathlib import Path

import pytest

from tests.rigs import cluster_config as config
from tests.rigs import cluster_cpus, cluster_user
from tests.rigs.hosts import RIG, SYSTEM_PATH, Host, RigError, Switch, wait_for

_PACKAGES = {
    "slurmctld": "slurmctld",
    "slurmd": "slurmd",
    "sbatch": "slurm-client",
    "munged": "munge",
    "sshd": "openssh-server",
    "ssh": "openssh-client",
    "ip": "iproute2",
    "tc": "iproute2",
    "nsenter": "util-linux",
    "unshare": "util-linux",
    "mount": "mount",
    "cc": "gcc",
    "/usr/share/lmod/lmod/libexec/lmod": "lmod",
}

Queued = namedtuple("Queued", "id array reason")
Mail = namedtuple("Mail", "job kind to subject")


def unavailable():
    """Why the cluster cannot run here, or None if it can."""
    if sys.platform != "linux" or os.geteuid() != 0:
        return "the test cluster needs root on Linux, to make namespaces"
    missing = [name for name in _PACKAGES if not shutil.which(name, path=SYSTEM_PATH)]
    if missing:
        packages = " ".join(sorted({_PACKAGES[name] for name in missing}))
        return f"the test cluster needs {', '.join(missing)}: apt-get install {packages}"
    attempt = "mount -n -t tmpfs tmpfs /run; ip link add type bridge; ip link add type veth"
    probe = subprocess.run(
        ["unshare", "--net", "--uts", "--mount", "--propagation=private", "sh", "-ec", attempt],
        env={"PATH": SYSTEM_PATH},
        capture_output=True,
        text=True,
        check=False,
    )
    if probe.returncode != 0:
        return f"the test cluster may not make its namespaces here: {probe.stderr.strip()}"
    return None


def require():
    """Skip the calling test if the cluster cannot run; fail in CI, where a skip goes unseen."""
    reason = unavailable()
    if reason is None:
        return
    if os.environ.get("CI") == "true":
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)


class Cluster:
    """The cluster whose configuration and logs are in `folder`, which `stop` removes.

    `nodes` is a number, or a `Node` for each. `settings` and `partitions` add to those of
    slurm.conf or replace them, and None removes one. With `work`, commands run as an ordinary user
    who owns that folder; otherwise as root. If `folder` already holds a cluster that was made with
    the same arguments, this object controls that one.
    """

    def __init__(self, folder, nodes=2, *, settings=None, partitions=None, work=None):
        self.folder = Path(folder).resolve()
        kinds = [config.Node()] * nodes if isinstance(nodes, int) else nodes
        if not 1 <= len(kinds) <= 253:
            raise ValueError(f"a cluster has 1 to 253 nodes, not {len(kinds)}")
        self.kinds = {f"node{number}": kind for number, kind in enumerate(kinds, 1)}
        self.nodes = list(self.kinds)
        self.user = cluster_user.user_of(work)
        self._settings, self._partitions = settings or {}, partitions or {}
        # The proof that the folder is a cluster's, and so may be removed.
        self._node_list = self.folder / "cluster-nodes"
        self._login = Host(self.folder, config.LOGIN)
        self._hosts = {node: Host(self.folder, node) for node in self.nodes}
        self._switch = Switch(self._login)

    def __enter__(self):
        return self.start()

    def __exit__(self, *exception):
        self.stop()

    @property
    def running(self):
        return self._login.exists

    @functools.cached_property
    def env(self):
        """What the user's login shell adds to the environment."""
        return config.ENV | self.user.env | cluster_user.lmod_env(self._login)

    @property
    def node_view(self):
        """Variables under which Python sees its node's CPUs, in its affinity and under /sys."""
        library = self.folder / cluster_cpus.LIBRARY
        return {"LD_PRELOAD": f"{library} {os.environ.get('LD_PRELOAD', '')}".strip()}

    def start(self):
        """Return once every node is idle. The folder must be missing or empty."""
        if self.folder.exists() and any(self.folder.iterdir()):
            raise RigError(f"{self.folder} is not empty; a cluster needs a folder of its own")
        self.folder.mkdir(parents=True, exist_ok=True)
        self.folder.chmod(0o755)
        self._node_list.write_text("\n".join(self.nodes))
        umask = os.umask(0o022)  # the user must be able to read the configuration
        try:
            self._boot()
        except BaseException as error:
            error.add_note(self.logs())
            self.stop()
            raise
        finally:
            os.umask(umask)
        return self

    def stop(self):
        """Kill every process in the cluster, jobs included, and remove its folder."""
        with contextlib.ExitStack() as hosts:
            for host in [self._login, *self._hosts.values()]:
                hosts.callback(host.destroy)
        if self._node_list.exists():
            shutil.rmtree(self.folder)

    def logs(self, lines=15):
        """The end of each daemon's log, for a failure's message."""
        tails = {
            log.name: log.read_text(errors="replace").splitlines()[-lines:]
            for log in sorted(self.folder.glob("*.log"))
        }
        return "\n".join("\n".join([f"--- {name}", *tail]) for name, tail in tails.items() if tail)

    @property
    def prefix(self):
        """Arguments that run the user's command on the login node, in the same pid and folder."""
        return self._login.prefix(self.user.uid)

    def node_prefix(self, node):
        """Like `prefix`, for a compute node. It works even while the node is cut off."""
        return self._host(node).prefix(self.user.uid)

    def run(self, argv, node=None, **subprocess_kwargs):
        """`subprocess.run` on the login node or on `node`, with `self.env` added."""
        prefix = self.prefix if node is None else self.node_prefix(node)
        env = subprocess_kwargs.pop("env", None)
        env = {**os.environ, **self.env} if env is None else {**self.env, **env}
        check = subprocess_kwargs.pop("check", False)
        return subprocess.run([*prefix, *argv], env=env, check=check, **subprocess_kwargs)

    def admin(self, *argv, node=None):
        """Run a command as the administrator, and return its output."""
        host = self._login if node is None else self._host(node)
        return host.admin(*argv, env=config.ENV)

    def add_module(self, name, lua):
        """Put a module file on MODULEPATH: `add_module("cuda/12", 'setenv("A", "b")')`."""
        path = self.folder / "modules" / f"{name}.lua"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(lua)

    def mail(self, job=None):
        """What Slurm has sent so far, oldest first. It sends some seconds after the event."""
        fields = (self.folder / "mailbox").read_text().split("\0")
        sent = (Mail(*fields[first : first + 4]) for first in range(0, len(fields) - 4, 4))
        return [mail for mail in sent if job is None or mail.job == str(job)]

    @contextlib.contextmanager
    def controller_down(self, silent=False):
        """Meanwhile connections are refused or, if `silent`, accepted and never answered.

        Jobs run on, and the controller returns with its state. A silent one then carries out the
        requests that it had accepted, although their senders may have given up.
        """
        if silent:
            self._login.signal_daemon("slurmctld", signal.SIGSTOP)
        else:
            self._login.stop_daemon("slurmctld")
        try:
            yield
        finally:
            if silent:
                self._login.signal_daemon("slurmctld", signal.SIGCONT)
            else:
                self._start_controller()
            wait_for(lambda: "unknown" not in str(self.states()), "the nodes to register", 90)

    @contextlib.contextmanager
    def drained(self, node, reason="maintenance"):
        """Meanwhile the node finishes its jobs, and takes no new one."""
        self.admin("scontrol", "update", f"NodeName={node}", "State=DRAIN", f"Reason={reason}")
        try:
            yield
        finally:
            self.admin("scontrol", "update", f"NodeName={node}", "State=UNDRAIN")
            self._wait_for_service(node)

    def states(self):
        """Each node's state, in sinfo's words."""
        # Asked about one node (-n), sinfo can go on showing CPUs that were freed long ago.
        lines = self.admin("sinfo", "-h", "-N", "-a", "-o", "%N %T").splitlines()
        return dict(line.split() for line in lines)

    def processes(self, node):
        """The pids on `node` other than its daemons: tasks, slurmstepd and ssh sessions."""
        return self._host(node).guests()

    def cut(self, node):
        """Unplug the node's cable. Its processes go on, and nobody is told."""
        self._switch.cut(self._host(node))

    def mend(self, node):
        """Plug the cable back in. If Slurm gave the node up, it is back at the next ping.

        Slurm then aborts the job that it finds left there, and may hit that job's next run too.
        `kill_node` and `revive` bring the node back without that race.
        """
        self._switch.mend(self._host(node))

    def kill_node(self, node):
        """SIGKILL everything on the node, and empty its local disk and /dev/shm.

        The kernel still closes the node's connections. `cut` it first for a silent death.
        """
        self._host(node).power_off()

    def revive(self, node):
        """Boot a killed node, plug it in, and wait until Slurm will schedule on it."""
        host = self._host(node)
        if host.listens_on(config.SLURMD_PORT):
            raise RigError(f"{node} is running; only a killed node can be revived")
        self._switch.mend(host)
        # A node can be back here sooner than any real one, before Slurm has missed it. Its dead
        # jobs would then stay RUNNING.
        self.admin("scontrol", "update", f"NodeName={node}", "State=DOWN", "Reason=killed")
        self._start_node(host)
        self._wait_for_service(node)

    def limit_bandwidth(self, node, rate):
        """Limit each direction of the node's link to `rate`, in tc's units: "100mbit"."""
        self._switch.limit(self._host(node), rate)

    def queue(self):
        """The jobs that have yet to end. Outside an array, `array` is the job's own id."""
        lines = self.admin("squeue", "-h", "-r", "-o", "%i %F %r").splitlines()
        return [Queued(*line.split(" ", 2)) for line in lines]

    def hurry(self, job_id, timeout=90):
        """Wait until a requeued job is pending, then let it start at once.

        A job that is already running again is left alone.
        """

        def states():
            return set(self.admin("squeue", "-h", "-j", job_id, "-o", "%T").split())

        # Slurm sets the delay when the last run has completed, overwriting an earlier update.
        wait_for(lambda: "COMPLETING" not in states(), f"job {job_id} to complete", timeout)
        # slurmd refuses a credential made in the same second as it revoked the last one.
        time.sleep(1)
        try:
            self.admin("scontrol", "update", f"JobId={job_id}", "StartTime=now")
        except RigError:
            if "RUNNING" not in states():
                raise

    def drain_jobs(self, timeout=90):
        """Cancel every job; wait until the queue is empty and all nodes are idle.

        Mend or revive nodes first.
        """

        def drained():
            jobs = self.admin("squeue", "-h", "-o", "%F").split()
            if jobs:
                # This fails for a job that has just ended; the next round sees any that is left.
                with contextlib.suppress(RigError):
                    self.admin("scancel", *set(jobs))
                # Even `scancel --signal=KILL` gives a job that traps SIGTERM all of KillWait.
                for host in self._hosts.values():
                    _kill_tasks(host)
            return not jobs and set(self.states().values()) == {"idle"}

        try:
            wait_for(drained, "an empty queue and idle nodes", timeout)
        except RigError as error:
            error.add_note(self.admin("squeue") + self.admin("sinfo"))
            raise

    def _boot(self):
        config.write(self.folder, self.kinds, self._settings, self._partitions)
        self.user.write(self.folder)
        cluster_cpus.build(self.folder)
        for host in [self._login, *self._hosts.values()]:
            host.create()
            self.user.admit_to(host)
            cluster_cpus.install(host, self.kinds.get(host.name, config.Node()))
        self._switch.create(list(self._hosts.values()))
        self._start_munge(self._login)
        self._start_controller("-c")
        for host in self._hosts.values():
            self._start_node(host)
        for node in self.nodes:
            self._wait_for_service(node)

    def _start_controller(self, *options):
        self._login.start_daemon(
            ["slurmctld", "-D", *options],
            ready=lambda: self._login.listens_on(config.SLURMCTLD_PORT),
            env=config.ENV,
        )

    def _start_munge(self, host):
        options = [
            f"--key-file={RIG}/munge.key",
            "--pid-file=/run/munge/pid",
            "--seed-file=/run/munge/seed",
        ]
        # --force accepts a key in a folder that was made under any umask.
        host.start_daemon(
            ["munged", "--foreground", "--force", *options],
            ready=host.path("/run/munge/pid").exists,
        )

    def _start_node(self, host):
        self._start_munge(host)
        host.start_daemon(
            [shutil.which("sshd", path=SYSTEM_PATH), "-D", "-e", "-f", f"{RIG}/sshd_config"],
            ready=lambda: host.listens_on(config.SSH_PORT),
        )
        host.path(config.SPOOL).mkdir(exist_ok=True)
        host.start_daemon(
            ["slurmd", "-D", "-N", host.name],
            ready=lambda: host.listens_on(config.SLURMD_PORT),
            env=config.ENV | cluster_cpus.slurmd_env(self.kinds[host.name]),
        )

    def _wait_for_service(self, node):
        serving = ("idle", "mixed", "allocated", "completing")
        wait_for(lambda: self.states()[node] in serving, f"Slurm to accept {node}")

    def _host(self, node):
        if node not in self._hosts:
            raise ValueError(f"no node {node!r}; the cluster has {', '.join(self.nodes)}")
        return self._hosts[node]


def _kill_tasks(host):
    """SIGKILL what Slurm's jobs run on `host`, but not slurmstepd, which reports their end."""
    for pid in host.guests():
        with contextlib.suppress(OSError):
            process = Path(f"/proc/{pid}")
            in_job = b"\0SLURM_JOB_ID=" in b"\0" + (process / "environ").read_bytes()
            if in_job and (process / "comm").read_text() != "slurmstepd\n":
                os.kill(pid, signal.SIGKILL)
