"""The order in which a run's jobs and launches began, kept as a list since hosts' clocks differ."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress

from ringleader.cluster.protocol import job_of
from ringleader.cluster.run.folder import RunFolder


def read_order(folder: RunFolder) -> dict[str, int]:
    """The place of each name. A damaged line names nothing that exists."""
    try:
        names = os.fsdecode(folder.order.read_bytes()).split()
    except OSError:
        return {}
    return {name: place for place, name in enumerate(dict.fromkeys(names))}


def append(folder: RunFolder, names: Iterable[str]) -> None:
    with suppress(OSError):  # whatever is not listed still comes after all that is
        folder.order.parent.mkdir(exist_ok=True)
        with folder.order.open("ab") as file:
            # The line break comes first, since the last writer may have been cut short.
            file.write(os.fsencode("".join(f"\n{name}" for name in names)))


def infer(began: Mapping[str, float], attempts: Sequence[str]) -> list[str]:
    """The order of jobs and launches that are not listed, from when each `began` by its clock.

    Clocks decide only what nothing else does: a job's launches are numbered, and run.json has
    the launches that became `attempts` in their order.
    """
    members = defaultdict(list)
    for name in sorted(began, key=_numbering):
        members[job_of(name)].append(name)
    jobs = sorted(members, key=lambda job: began[members[job][0]])
    certain = [job for job in dict.fromkeys(map(job_of, attempts)) if job in members]
    return [name for job in _rearranged(jobs, certain) for name in members[job]]


def _numbering(name: str) -> list[int]:
    return [int(digits) for digits in re.findall("[0-9]+", name.partition(".")[2])]


def _rearranged(names: list[str], some: Collection[str]) -> list[str]:
    """`some` take each other's places, in their own order."""
    moved, next_one = set(some), iter(some)
    return [next(next_one) if name in moved else name for name in names]
