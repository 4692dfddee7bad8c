"""The variables that torchrun gives its workers, by which most frameworks find their place.

Rank 0 takes a free port at each start. The address is 127.0.0.1 on one host. On several it is rank
0's on the interface that GLOO_SOCKET_IFNAME or NCCL_SOCKET_IFNAME names in full, or else its host
name.
"""

import os
import random
import socket
import sys
import time
from collections.abc import Mapping
from contextlib import suppress

import psutil

from ringleader.cluster.files import write_atomically
from ringleader.cluster.placement import Started, local_rank
from ringleader.cluster.program.source import ProgramSource
from ringleader.cluster.run.folder import RunFolder

# Below those that the kernel hands out, and below torchrun's defaults of 29400 and 29500.
_PORTS = range(20000, 29400)
_ADDRESS = ("MASTER_ADDR", "MASTER_PORT")
# With RANK set, WebDataset shards data that such a program has sharded already.
_HAVE_RANKS = ("horovod", "mpi4py", "ringleader")
# Alone, these use every GPU; with LOCAL_RANK set, they take one or wait for the others' workers.
_TAKE_ALL_GPUS = ("lightning", "pytorch_lightning", "transformers")
# What was set here, as NAME=value. A job that the program starts in turn must not go by it.
_GIVEN = "RINGLEADER_GIVEN_VARIABLES"


def set_variables(source: ProgramSource, folder: RunFolder, patience: float) -> None:
    """Raises TimeoutError if rank 0 has not said where it is in `patience` seconds."""
    for name, _, value in (word.partition("=") for word in os.environ.pop(_GIVEN, "").split()):
        if os.environ.get(name) == value:
            del os.environ[name]
    started, users = Started.read(), set(os.environ)
    unwanted = _HAVE_RANKS + _TAKE_ALL_GPUS * (started.size == 1)
    if source.imports(*unwanted) and not (source.names_variables or source.is_launcher):
        ambiguous = source.imports("accelerate", "transformers.Trainer")
        if ambiguous and started.size > 1 and not source.imports("horovod"):
            _warn(
                "the program imports mpi4py or Ringleader, so it gets none of torchrun's "
                "variables, and each rank may train alone. To get them, have it read "
                'os.environ["RANK"]'
            )
        return
    if source.is_launcher and (count := local_rank(os.environ)[1]) > 1:
        _warn(
            f"each of this host's {count} ranks runs a launcher such as torchrun, with workers of "
            "its own; leave the launcher out, or start one rank on each node"
        )
    # A launcher numbers its workers itself, but may well be told where they are to meet.
    variables = {} if source.is_launcher else _place(started, os.environ)
    for name, value in variables.items():
        if os.environ.setdefault(name, value) != value:
            _warn(f"your {name}={os.environ[name]} stays, although this rank's would be {value}")
    for name, value in zip(_ADDRESS, _meet(folder, started, patience), strict=True):
        os.environ.setdefault(name, value)
    os.environ[_GIVEN] = " ".join(f"{x}={os.environ[x]}" for x in sorted({*os.environ} - users))


def _place(me: Started, environment: Mapping[str, str]) -> dict[str, str]:
    local, count = local_rank(environment)
    place = {"RANK": me.rank, "WORLD_SIZE": me.size, "LOCAL_RANK": local, "LOCAL_WORLD_SIZE": count}
    if 0 < (gpus := _visible_gpus(environment)) < count:
        del place["LOCAL_RANK"]
        if "LOCAL_RANK" not in environment:
            _warn(
                f"LOCAL_RANK is not set, since each of this host's {count} ranks sees only {gpus} "
                "of the GPUs. If the program needs it to pick its GPU, or to know that it is "
                "distributed, export LOCAL_RANK=0"
            )
    return {name: str(value) for name, value in place.items()}


def _visible_gpus(environment: Mapping[str, str]) -> int:
    """0 if no variable limits them, or one hides them all."""
    for name in ("HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"):
        if name in environment:
            devices = [device.strip() for device in environment[name].split(",")]
            return sum(x.isdecimal() or x.startswith(("GPU-", "MIG-")) for x in devices)
    return 0


def _meet(folder: RunFolder, started: Started, patience: float) -> list[str]:
    """Rank 0's address and port. MPI could carry them, but can be started only once."""
    path = folder.master_address(started.launch)
    if started.rank == 0:
        host = os.environ.get("MASTER_ADDR") or _own_address(started)
        port = os.environ.get("MASTER_PORT") or str(_reserve_port())
        if started.size > 1:
            write_atomically(path, f"{host}\n{port}\n")
        return [host, port]
    began = time.monotonic()
    path.parent.mkdir(parents=True, exist_ok=True)
    # NFS remembers that a name is missing, but asks the server before it lists a folder.
    while path.name not in os.listdir(path.parent):
        if (waited := time.monotonic() - began) > patience:
            raise TimeoutError(f"rank 0 has not written {path} (watchdog.startup_timeout)")
        time.sleep(min(max(waited / 4, 0.02), 1.0))
    return path.read_text().splitlines()


def _own_address(started: Started) -> str:
    if local_rank(os.environ)[1] == started.size:
        return "127.0.0.1"
    for name in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"):
        interface = os.environ.get(name, "").lstrip("=").partition(",")[0]
        for address in psutil.net_if_addrs().get(interface, ()):
            if address.family == socket.AF_INET and not address.address.startswith("127."):
                return str(address.address)
    return socket.gethostname()


def _reserve_port() -> int:
    """The program may take a minute to listen, and must find the port unbound.

    So it inherits a name for the port instead, which no other job of this host can take meanwhile.
    """
    with socket.socket(socket.AF_UNIX) as claim:
        for port in random.SystemRandom().sample(_PORTS, len(_PORTS)):
            with suppress(OSError), socket.socket() as trial:
                trial.bind(("", port))
                claim.bind(f"\0ringleader-port-{port}")
                os.set_inheritable(claim.detach(), True)
                return port
    raise OSError(f"no port from {_PORTS[0]} to {_PORTS[-1]} is free; set MASTER_PORT")


def _warn(text: str) -> None:
    print(f"warning: {text}", file=sys.stderr, flush=True)
