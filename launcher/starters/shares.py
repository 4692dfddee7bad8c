"""Dividing this host or an allocation among jobs that run at once, with nothing in common."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import zip_longest
from typing import TypeVar

from ringleader.cluster.hosts import distribute
from ringleader.cluster.placement import RankResources
from ringleader.configs.errors import UsageError
from ringleader.launcher.gpus import gpu_listing, visible_names
from ringleader.launcher.starters.allocation import InAllocation, Part, cpus_per_core
from ringleader.launcher.starters.choice import Destination, Starter, ThisHost

T = TypeVar("T")


def divide(starter: Starter, ranks: int | None, parts: int) -> list[Starter]:
    """At most `parts` equal shares. Without `ranks`, each has one for each of its GPUs, or one."""
    whole = starter.destination
    shares: Sequence[Destination]
    if isinstance(whole, ThisHost):
        shares = _of_this_host(ranks, parts)
    elif not isinstance(whole, InAllocation):
        raise UsageError(
            "--max-parallel shares out this host or a Slurm allocation; on these hosts, points run "
            "one after another"
        )
    elif whole.divides_nodes or list(whole.nodes) != [os.environ.get("SLURMD_NODENAME")]:
        shares = _of_allocation(whole, ranks, parts)
    else:
        shares = _of_this_host(ranks, parts)
    return [replace(starter, destination=share) for share in shares] or [starter]


def _of_this_host(ranks: int | None, parts: int) -> list[ThisHost]:
    gpus, offer = visible_names(gpu_listing() or ""), RankResources.read()
    cores = offer.cores[: offer.quota]
    ranks = ranks or max(1, len(gpus) // parts)
    count = min(parts, len(gpus) // ranks, len(cores)) if gpus else min(parts, len(cores) // ranks)
    if not count:
        return []
    return [
        ThisHost(ranks, cpus=tuple(cpu for core in own for cpu in core), gpus=tuple(devices))
        for own, devices in zip(
            _slices(cores, count, len(cores) // count), _slices(gpus, count, ranks), strict=True
        )
    ]


def _slices(items: Sequence[T], count: int, size: int) -> list[Sequence[T]]:
    return [items[number * size : (number + 1) * size] for number in range(count)]


def _of_allocation(whole: InAllocation, ranks: int | None, parts: int) -> list[InAllocation]:
    unit = cpus_per_core(whole.nodes)
    cores = {name: max(1, node.cpus // unit) for name, node in whole.nodes.items()}
    gpus = {name: min(node.gpus, cores[name]) for name, node in whole.nodes.items() if node.gpus}
    room, shares = gpus or cores, []
    for size in [ranks] if ranks else range(max(1, sum(gpus.values()) // parts), 0, -1):
        if len(shares := _pack(room, size, whole.divides_nodes)[:parts]) == parts:
            break
    load = {name: sum(share.get(name, 0) for share in shares) for name in room}
    # The same for all, since the last bits of a result depend on the number of threads.
    each = unit * min((cores[name] // count for name, count in load.items() if count), default=0)
    return [
        replace(whole, asked=size, moved=share, part=Part(each, bool(gpus))) for share in shares
    ]


def _pack(room: Mapping[str, int], ranks: int, divides_nodes: bool) -> list[dict[str, int]]:
    """Each share's ranks by node. A share lies within a node, or has its nodes to itself."""
    if ranks <= max(room.values()):
        most = None if divides_nodes else 1
        by_node = [([{name: ranks}] * (size // ranks))[:most] for name, size in room.items()]
        return [share for turn in zip_longest(*by_node) for share in turn if share]
    shares, taken = [], {}
    for name, size in room.items():
        taken[name] = size
        if sum(taken.values()) >= ranks:
            shares.append(distribute(taken, ranks))
            taken = {}
    return shares
