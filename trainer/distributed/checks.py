"""The two faults that the ranks find by comparing notes: drift, and a value that is not finite."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from ringleader.cluster.guard.failures import RunFailure


def check_drift(
    keys: Iterable[str], digests: Sequence[Mapping[str, int]], advice: str, step: int | None = None
) -> None:
    """Blame the first rank whose variable differs from the majority's. `digests` are by rank."""
    for key in keys:
        by_rank = [own.get(key) for own in digests]
        usual = Counter(by_rank).most_common(1)[0][0]
        if odd := [rank for rank, digest in enumerate(by_rank) if digest != usual]:
            cause = f"rank {odd[0]}'s {key} differs from rank {by_rank.index(usual)}'s. {advice}"
            raise RunFailure("drift", cause, odd[0], step)


def non_finite_failure(
    what: str, faults: Sequence[bool], step: int, skipped: bool, advice: str = ""
) -> RunFailure:
    """`faults` tells by rank whose own share of `what` was not finite."""
    cause = f"{what} is not finite on {sum(faults)} of {len(faults)} ranks"
    if not any(faults):
        cause = f"{what} is so large that its sum or norm is not finite"
    if skipped:
        cause += "; the update was skipped, and no checkpoint holds it"
    return RunFailure("non_finite", cause + advice, faults.index(True) if any(faults) else 0, step)
