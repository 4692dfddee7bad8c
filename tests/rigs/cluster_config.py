"""The configuration files and keys of the test cluster."""

import os
import subprocess

from tests.rigs.hosts import INTERFACE, RIG, SCRATCH, address

LOGIN = "login"
SLURMCTLD_PORT = 6817
SLURMD_PORT = 6818
SSH_PORT = 22
SPOOL = f"{SCRATCH}/slurmd"

ENV = {
    "SLURM_CONF": f"{RIG}/slurm.conf",
    "OMPI_MCA_btl_tcp_if_include": INTERFACE,
    "OMPI_MCA_oob_tcp_if_include": INTERFACE,
    # In the shared /tmp, session files would outlive the cluster and collide with another's.
    "OMPI_MCA_orte_tmpdir_base": SCRATCH,
}

_SLURM = """\
ClusterName=rig
SlurmctldHost={login}
SlurmctldPort={slurmctld_port}
SlurmdPort={slurmd_port}
SlurmUser=root
StateSaveLocation={scratch}/slurmctld
SlurmctldPidFile={scratch}/slurmctld.pid
SlurmdSpoolDir={spool}
SlurmdPidFile={scratch}/slurmd.pid
# The daemons' stderr is kept, but slurmstepd has none and logs to slurmd's file.
SlurmdLogFile={rig}/%n.slurmstepd.log
SlurmctldLogFile=/dev/null
TmpFS={scratch}
MailProg=/bin/true

# A requeued job waits until its old credential has expired: 120 s by default. The same period
# bounds the time from granting a step to launching it, so Slurm's minimum of 5 is too tight
# for a busy machine.
AuthInfo=cred_expire=10

# Control groups belong to the machine, and the nodes claim more than it has.
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SlurmdParameters=config_overrides

AccountingStorageType=accounting_storage/none
JobAcctGatherType=jobacct_gather/none
MpiDefault=none
KillWait=30
SlurmdTimeout=20
ReturnToService=2

SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
DefMemPerCPU=1024
GresTypes=gpu
SchedulerType=sched/backfill
SchedulerParameters=batch_sched_delay=0,sched_interval=1,sched_min_interval=0,bf_interval=1
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
EnforcePartLimits=ALL

NodeName={nodes} CPUs=4 Sockets=1 CoresPerSocket=4 ThreadsPerCore=1 RealMemory=16384 Gres=gpu:fake:2
PartitionName=main Nodes=ALL PriorityTier=1 Default=YES PreemptMode=REQUEUE GraceTime=30
PartitionName=short Nodes=ALL PriorityTier=1 MaxTime=5
PartitionName=urgent Nodes=ALL PriorityTier=2 PreemptMode=OFF
"""

_SSH = f"""\
BatchMode yes
ConnectTimeout 10
IdentitiesOnly yes
IdentityFile {RIG}/user_key
UserKnownHostsFile {RIG}/known_hosts
# Cheaper than the default, post-quantum exchange.
KexAlgorithms curve25519-sha256
"""

_SSHD = f"""\
AddressFamily inet
Port {SSH_PORT}
HostKey {RIG}/host_key
AuthorizedKeysFile {RIG}/user_key.pub
AuthenticationMethods publickey
PermitRootLogin prohibit-password
StrictModes no
UsePAM no
PidFile none
SetEnv {" ".join(f"{name}={value}" for name, value in ENV.items())}
"""


def write(folder, nodes):
    """Fill `folder` with everything that the hosts expect to find under RIG."""
    hosts = "".join(f"{address(index)} {name}\n" for index, name in enumerate([LOGIN, *nodes]))
    (folder / "hosts").write_text(f"127.0.0.1 localhost\n{hosts}")
    _write_slurm(folder, nodes)
    _write_ssh(folder, nodes)


def _write_slurm(folder, nodes):
    (folder / "slurm.conf").write_text(
        _SLURM.format(
            login=LOGIN,
            nodes=",".join(nodes),
            rig=RIG,
            scratch=SCRATCH,
            spool=SPOOL,
            slurmctld_port=SLURMCTLD_PORT,
            slurmd_port=SLURMD_PORT,
        )
    )
    # Slurm takes any character device for a GPU, and its number from the end of the name.
    (folder / "gpu0").symlink_to("/dev/null")
    (folder / "gpu1").symlink_to("/dev/zero")
    (folder / "gres.conf").write_text(f"Name=gpu Type=fake File={RIG}/gpu[0-1]\n")
    key = folder / "munge.key"
    key.touch(mode=0o600)
    key.write_bytes(os.urandom(128))


def _write_ssh(folder, nodes):
    for key in ("host_key", "user_key"):
        keygen = ["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "rig", "-f", folder / key]
        subprocess.run(keygen, check=True)
    names = ["localhost", *nodes, *(address(index + 1) for index in range(len(nodes)))]
    host_key = (folder / "host_key.pub").read_text()
    (folder / "known_hosts").write_text(f"{','.join(names)} {host_key}")
    (folder / "sshd_config").write_text(_SSHD)
    (folder / "ssh_config").write_text(_SSH)
    # ssh refuses a configuration that a lax umask left writable by others.
    (folder / "ssh_config").chmod(0o644)
