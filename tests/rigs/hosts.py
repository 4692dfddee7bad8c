"""Test hosts on one machine: network, UTS and mount namespaces joined by a private bridge.

A host sees the machine's file system, except for its own /run, /dev/shm and a few files in /etc.
Its namespaces have no name and no mount point outside: one idle process holds them, and the kernel
removes them, with their links and mounts, once their last process has ended.
"""

import contextlib
import json
import os
import shlex
import signal
import subprocess
import time
import uuid
from pathlib import Path

INTERFACE = "eth0"
# Where every host sees the rig's folder. Configuration files name this path, because the real
# one may hold spaces or be too long for a Unix socket.
RIG = "/run/rig"
# Each host's local disk.
SCRATCH = "/run/scratch"
SYSTEM_PATH = "/usr/sbin:/usr/bin:/sbin:/bin"

_SET_UP = f"""
folder=$1 name=$2 token=$3
mount -n -t tmpfs -o mode=755 tmpfs /run
mount -n -t tmpfs tmpfs /dev/shm
mkdir {RIG} /run/munge /run/sshd
mkdir -m 1777 {SCRATCH}
mount -n --bind "$folder" {RIG}
for file in hosts passwd group; do mount -n --bind {RIG}/$file /etc/$file; done
mount -n --bind {RIG}/modules /etc/lmod/modules
mount -n --bind {RIG}/ssh_config /etc/ssh/ssh_config
echo "$name" >/proc/sys/kernel/hostname
ip link set lo up
printf %s "$token" >/run/host-token
exec sleep infinity
"""


class RigError(RuntimeError):
    """The rig, as opposed to the code under test, did not do what it was asked."""


def wait_for(condition, what, timeout=30):
    """Poll `condition` until it is true; `what` completes "waited 30 s for ..."."""
    deadline = time.monotonic() + timeout
    pause = 0.02
    while not condition():
        if time.monotonic() > deadline:
            raise RigError(f"waited {timeout} s for {what}")
        time.sleep(pause)
        pause = min(2 * pause, 0.25)


def address(index):
    return f"10.77.0.{index + 1}"


class Host:
    """One host. Its record in `folder` lets a process other than its creator control it."""

    def __init__(self, folder, name):
        self.name = name
        self._folder = folder
        self._children = []
        self._record_file = folder / f"{name}.json"
        self._record = None
        if self._record_file.exists():
            self._record = json.loads(self._record_file.read_text())

    def create(self):
        """Make the namespaces. `folder` must hold what _SET_UP mounts from it."""
        token = uuid.uuid4().hex
        unshare = ["unshare", "--net", "--uts", "--mount", "--propagation=private"]
        script = ["sh", "-ec", _SET_UP, "sh", self._folder, self.name, token]
        holder = self._spawn("namespaces", [*unshare, *script])
        wait_for(
            lambda: holder.poll() is not None or _token(holder.pid) == token,
            f"the namespaces of {self.name}",
        )
        if holder.returncode is not None:
            raise RigError(f"could not make the namespaces of {self.name}")
        self._record = {
            "holder": holder.pid,
            "network": _network(holder.pid),
            "token": token,
            "daemons": {},
        }
        self._save()

    def destroy(self):
        self._kill(self.pids)
        # A holder that was interrupted in its set-up is not among the pids yet.
        for child in self._children:
            child.kill()
            child.wait()
        self._children.clear()
        self._record = None

    @property
    def exists(self):
        return self._record is not None and self._owns(self._record["holder"])

    @property
    def holder(self):
        """The pid that names this host's namespaces."""
        if not self.exists:
            raise RigError(f"{self.name} is not running")
        return self._record["holder"]

    def prefix(self, uid=0):
        """Arguments that run the rest of a command line here, with the same pid and directory."""
        options = f"--target {self.holder} --net --uts --mount --setuid {uid} --setgid {uid}"
        # nsenter's own --wd leaves the directory in the old mount namespace, where getcwd fails.
        enter = f'exec nsenter {options} env -C "$PWD" "$@"'
        return ["sh", "-c", enter, self.name]

    def admin(self, *argv, env=None):
        """Run one of the rig's own commands, free of the caller's variables; return its output."""
        argv = [str(argument) for argument in argv]
        result = subprocess.run(
            [*self.prefix(), *argv],
            cwd="/",
            env={"PATH": SYSTEM_PATH, **(env or {})},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=60,
            check=False,
        )
        if result.returncode != 0:
            said = (result.stderr or result.stdout).strip()
            raise RigError(f"`{shlex.join(argv)}` failed on {self.name}: {said}")
        return result.stdout

    def start_daemon(self, argv, ready, env=None):
        """Start a program that stays in the foreground, and wait until `ready()`."""
        name = Path(argv[0]).name
        daemon = self._spawn(name, [*self.prefix(), *argv], env)
        self._record["daemons"][name] = daemon.pid
        self._save()
        wait_for(lambda: daemon.poll() is not None or ready(), f"{name} on {self.name}")
        if daemon.returncode is not None:
            raise RigError(f"{name} on {self.name} exited with status {daemon.returncode}")

    def signal_daemon(self, name, signum):
        if self._owns(pid := self._record["daemons"][name]):
            os.kill(pid, signum)

    def stop_daemon(self, name):
        self.signal_daemon(name, signal.SIGTERM)
        pid = self._record["daemons"][name]
        wait_for(lambda: not self._owns(pid), f"{name} on {self.name} to end", timeout=90)

    def path(self, path):
        """How to reach one of this host's private files from outside."""
        return Path(f"/proc/{self.holder}/root{path}")

    def listens_on(self, port):
        table = Path(f"/proc/{self.holder}/net/tcp").read_text()
        return f":{port:04X} 00000000:0000 0A " in table

    def pids(self):
        """Every process on this host."""
        if self._record is None:
            return []
        return sorted(int(pid) for pid in os.listdir("/proc") if pid.isdigit() and self._owns(pid))

    def guests(self):
        """The processes that the rig did not start itself."""
        own = {self.holder, *self._record["daemons"].values()}
        return [pid for pid in self.pids() if pid not in own]

    def power_off(self):
        """Kill every process and lose the local files, but keep the namespaces."""
        holder = self.holder
        self._kill(lambda: [pid for pid in self.pids() if pid != holder])
        self._children = [child for child in self._children if child.poll() is None]
        self._record["daemons"] = {}
        self._save()
        self.admin("find", SCRATCH, "/dev/shm", "/run/munge", "-mindepth", "1", "-delete")

    def _owns(self, pid):
        # The kernel reuses pids and namespace numbers, so an old record alone could point at a
        # stranger's process. The token cannot.
        return _network(pid) == self._record["network"] and _token(pid) == self._record["token"]

    def _kill(self, list_pids):
        def none_left():
            pids = list_pids()
            # Stopping all of them first keeps a parent from reporting the death of its child.
            # Youngest first, because the kernel wakes a stopped orphan with SIGHUP.
            for signum in (signal.SIGSTOP, signal.SIGKILL):
                for pid in reversed(pids):
                    with contextlib.suppress(ProcessLookupError):
                        os.kill(pid, signum)
            return not pids

        wait_for(none_left, f"the processes of {self.name} to die")

    def _spawn(self, name, argv, env=None):
        with open(self._folder / f"{self.name}.{name}.log", "ab") as log:
            child = subprocess.Popen(
                argv,
                cwd="/",
                env={"PATH": SYSTEM_PATH, **(env or {})},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        self._children.append(child)
        return child

    def _save(self):
        draft = self._record_file.with_suffix(".draft")
        draft.write_text(json.dumps(self._record))
        draft.replace(self._record_file)


class Switch:
    """A bridge inside the host `hub`, with one port named after each other host.

    The bridge doubles as the hub's own interface. No host has a route beyond it.
    """

    def __init__(self, hub):
        self._hub = hub

    def create(self, hosts):
        """Give the hub `address(0)` and the hosts the addresses that follow."""
        # Without an address of its own, a bridge borrows one from a port, and changes it later.
        self._hub.admin(
            "ip", "link", "add", INTERFACE, "address", "02:00:00:00:00:01", "type", "bridge"
        )
        for host in hosts:
            peer = ["peer", "name", INTERFACE, "netns", host.holder]
            self._hub.admin("ip", "link", "add", "name", host.name, "type", "veth", *peer)
            self._hub.admin("ip", "link", "set", "dev", host.name, "master", INTERFACE, "up")
        for index, host in enumerate([self._hub, *hosts]):
            host.admin("ip", "address", "add", f"{address(index)}/24", "dev", INTERFACE)
            host.admin("ip", "link", "set", "dev", INTERFACE, "up")

    def cut(self, host):
        self._hub.admin("ip", "link", "set", "dev", host.name, "down")

    def mend(self, host):
        self._hub.admin("ip", "link", "set", "dev", host.name, "up")
        wait_for(
            lambda: (
                "state forwarding" in self._hub.admin("bridge", "link", "show", "dev", host.name)
            ),
            f"the link of {host.name}",
        )

    def limit(self, host, rate):
        bucket = ["tbf", "rate", rate, "burst", "128kb", "latency", "100ms"]
        for owner, device in self._ends(host):
            owner.admin("tc", "qdisc", "replace", "dev", device, "root", *bucket)

    def _ends(self, host):
        # A queue only shapes what leaves a device, so each direction needs its own.
        return [(host, INTERFACE), (self._hub, host.name)]


def _network(pid):
    try:
        return os.readlink(f"/proc/{pid}/ns/net")
    except OSError:
        return None


def _token(pid):
    try:
        return Path(f"/proc/{pid}/root/run/host-token").read_text()
    except OSError:
        return None
