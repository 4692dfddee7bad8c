"""`mpirun ... python -m benchmarks.peers.torch_loop NET [tuned]`: DistributedDataParallel on Gloo.

The nets are those of `nets.py`, layer for layer.
"""

import os
import sys

import torch
from torch import nn

from benchmarks.peers import GLOBAL_BATCH, RANKS, RATE
from benchmarks.turns import step_counter
from ringleader.trainer.process.runtime import keep_freed_memory


def cnn() -> nn.Module:
    body: list[nn.Module] = []
    for before, after in ((1, 16), (16, 32)):
        body += [nn.Conv2d(before, after, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)]
    head = [nn.Linear(7 * 7 * 32, 128), nn.ReLU(), nn.Dropout(0.25), nn.Linear(128, 10)]
    return nn.Sequential(*body, nn.Flatten(), *head)


def mlp() -> nn.Module:
    hidden = [x for n in (784, 1024, 1024, 1024) for x in (nn.Linear(n, 1024), nn.ReLU())]
    return nn.Sequential(nn.Flatten(), *hidden, nn.Linear(1024, 10))


class Deep(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stem, self.head = nn.Conv2d(1, 16, 4, 4), nn.Linear(7 * 7 * 16, 10)
        self.pairs = nn.ModuleList(
            nn.Sequential(nn.Conv2d(16, 16, 3, 1, 1), nn.ReLU(), nn.Conv2d(16, 16, 3, 1, 1))
            for _ in range(20)
        )
        for pair in self.pairs:
            nn.init.zeros_(pair[2].weight)

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        x = self.stem(image)
        for pair in self.pairs:
            x = x + pair(x)
        return self.head(x.flatten(1))


class Transformer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.patches, self.head = nn.Conv2d(1, 128, 7, 7), nn.Linear(128, 10)
        self.positions = nn.Parameter(torch.zeros(16, 128))
        options = {"dropout": 0.0, "batch_first": True, "norm_first": True}
        blocks = [nn.TransformerEncoderLayer(128, 4, 512, **options) for _ in range(4)]
        self.blocks = nn.Sequential(*blocks, nn.LayerNorm(128))

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        tokens = self.patches(image).flatten(2).transpose(1, 2) + self.positions
        return self.head(self.blocks(tokens).mean(1))


NETS = {"Cnn": cnn, "Mlp": mlp, "Deep": Deep, "Transformer": Transformer}


def main(net: str, tuned: str = "") -> None:
    rank = int(os.environ["OMPI_COMM_WORLD_RANK"])
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)  # as TensorFlow does
    meeting = f"file://{os.environ['MEETING_FILE']}{tuned}"
    torch.distributed.init_process_group("gloo", meeting, world_size=RANKS, rank=rank)
    if tuned:
        keep_freed_memory()
    layers = NETS[net]().to(memory_format=torch.channels_last)
    model = nn.parallel.DistributedDataParallel(layers, gradient_as_bucket_view=bool(tuned))
    optimizer = torch.optim.Adam(model.parameters(), RATE, fused=bool(tuned))
    images = torch.randint(256, (GLOBAL_BATCH // RANKS, 1, 28, 28), dtype=torch.uint8)
    images = images.to(memory_format=torch.channels_last)
    labels, count = torch.randint(10, (len(images),)), step_counter()
    while True:
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(images / 255), labels).backward()
        optimizer.step()
        count()


if __name__ == "__main__":
    main(*sys.argv[1:])
