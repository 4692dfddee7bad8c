"""Four nets on 2 ranks and 2 cores, beside Horovod, tf.distribute, PyTorch and no communication.

The tuned Horovod loop does less than a run. On the CNN, most of the difference is Python, which
takes a new batch and reads the step's report with cold caches. On the MLP, the sum in place spares
the peer's two copies, and the gradient norm and the finite check take some of that back.
"""

import socket
import sys
import tempfile
from pathlib import Path

from benchmarks.launching import ON_CPU, mpirun, settings
from benchmarks.peers import GLOBAL_BATCH, RANKS
from benchmarks.turns import Command, Run, race
from ringleader.trainer.process.start_variables import HUGE_PAGES

OWN, DDP = "Ringleader", "PyTorch DDP on Gloo"
TORCH = Path(sys.prefix, "peers")
PEERS = {
    "Horovod, tuned by hand": "tuned_horovod",
    "Horovod, default settings": "horovod",
    "MirroredStrategy": "mirrored",
    "MultiWorkerMirroredStrategy": "multi_worker",
    "no communication": "alone",
    "only a barrier": "barrier",
}
_TUNED = ("tuned_horovod", "alone", "barrier")
_JUDGED = ("Horovod, tuned by hand", "Horovod, default settings", "MirroredStrategy", DDP)
_JUDGED += ("no communication",)
TARGETS = {
    "Cnn": dict(zip(_JUDGED, (1.0, 1.5, 1.1, 1.2, 0.90), strict=True)),
    "Mlp": dict(zip(_JUDGED, (1.1, 1.75, 1.4, 1.4, 0.75), strict=True)),
    "Transformer": {},
    "Deep": {},
}


def contenders(net: str, folder: str) -> dict[str, Command]:
    with socket.create_server(("127.0.0.1", 0)) as a, socket.create_server(("127.0.0.1", 0)) as b:
        ports = f"{a.getsockname()[1]} {b.getsockname()[1]}"
    variables = ON_CPU | {"PORTS": ports, "MEETING_FILE": f"{folder}/{net}"}
    commands: dict[str, Command] = {OWN: Run([*settings(net, 10**8), f"-n{RANKS}"])}
    for name, kind in PEERS.items():
        start = [] if kind == "mirrored" else mpirun(RANKS)
        loop = [sys.executable, "-m", "benchmarks.peers.tensorflow_loops", kind, net]
        commands[name] = Command(
            [*start, *loop], variables | (HUGE_PAGES if kind in _TUNED else {})
        )
    if TORCH.exists():
        loop = [sys.executable, "-m", "benchmarks.peers.torch_loop", net]
        variables = variables | {"PYTHONPATH": str(TORCH)}
        commands[DDP] = Command([*mpirun(RANKS), *loop], variables)
        commands["PyTorch DDP, tuned by hand"] = Command(
            [*mpirun(RANKS), *loop, "tuned"], variables | HUGE_PAGES
        )
    return commands


def main(_: int) -> None:
    if not TORCH.exists():
        print(f"{DDP} is left out; `make bench` installs it")
    with tempfile.TemporaryDirectory() as folder:
        for net, targets in TARGETS.items():
            print(f"{net}: {RANKS} ranks, a batch of {GLOBAL_BATCH}", flush=True)
            race(contenders(net, folder)).show(OWN, GLOBAL_BATCH, targets)
