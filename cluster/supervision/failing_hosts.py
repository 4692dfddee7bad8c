"""The hosts that a job had better do without."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping

from ringleader.cluster.hosts import distribute
from ringleader.cluster.run.history import Launch
from ringleader.cluster.run.records import Failure, LaunchSummary

FAILURES_ALLOWED = 1


def is_loss(failure: Failure) -> bool:
    """A lost rank or node may not be lost again. A fault in the user's code would come back."""
    return failure.kind in ("killed", "lost", "network") or (
        failure.kind == "hang" and failure.role != "suspect"
    )


def failing_hosts(launches: Iterable[Launch]) -> list[str]:
    """Those that were blamed for more than one loss, in the order of their first."""
    blamed = Counter(_blamed(launch.summary) for launch in launches if launch.summary)
    return [host for host, count in blamed.items() if host and count > FAILURES_ALLOWED]


def listed_as(host: str, names: Iterable[str]) -> str | None:
    """A host's entry in a list of nodes. Either may have its domain, or lack it."""
    alike = [name for name in names if name.partition(".")[0] == host.partition(".")[0]]
    return host if host in alike else alike[0] if len(alike) == 1 else None


def slots_without(
    hosts: Collection[str], slots: Mapping[str, int], ranks: int
) -> dict[str, int] | None:
    """Ranks by host. None if one of the `hosts` is not found, or the others' slots are too few."""
    names = {listed_as(host, slots) for host in hosts}
    others = {name: count for name, count in slots.items() if name not in names}
    return None if None in names or sum(others.values()) < ranks else distribute(others, ranks)


def _blamed(summary: LaunchSummary) -> str | None:
    if not (summary.failure and is_loss(summary.failure)):
        return None
    return summary.failure.host or (summary.hosts[0] if len(summary.hosts) == 1 else None)
