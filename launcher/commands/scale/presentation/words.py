"""What the sentences, tables and plots of a study all say in the same way."""

from collections.abc import Sequence

from ringleader.configs.units import counted
from ringleader.launcher.commands.scale.results import Results


def title(found: Results) -> str:
    kind = f"{found['mode']} scaling" if found["mode"] else "scaling"
    return f"{kind.capitalize()} of {found['name']}"


def unit(found: Results) -> str:
    return "GPU" if found["device"] == "gpu" else "rank"


def minimum(found: Results) -> str:
    return f"{found['min_efficiency'] * 100:g}%"


def listed(numbers: Sequence[int], noun: str) -> str:
    """For example `1, 2 and 4 nodes`."""
    others = ", ".join(f"{number:,}" for number in numbers[:-1])
    return f"{others} and " * bool(others) + counted(numbers[-1], noun)


def thinned(projected: Sequence[Results]) -> Sequence[Results]:
    """Every other point of a projection, with the largest, for a table."""
    return projected[::-1][::2][::-1]
