"""Alternating runs, and their medians with the spread."""

import statistics
from collections.abc import Callable, Mapping
from typing import TypeVar

Result = TypeVar("Result")


def alternate(
    contenders: Mapping[str, Callable[[], Result]], rounds: int
) -> dict[str, list[Result]]:
    """Each one's results. The order turns around every round, so that drift favours none."""
    results: dict[str, list[Result]] = {name: [] for name in contenders}
    for number in range(rounds):
        for name in list(contenders)[:: -1 if number % 2 else 1]:
            results[name].append(contenders[name]())
    return results


def medians(results: Mapping[str, list[float]], unit: str) -> list[float]:
    """Print and return them."""
    for name, values in results.items():
        low, middle, high = min(values), statistics.median(values), max(values)
        print(f"  {name:<34}{middle:>8,.0f} {unit}  ({low:,.0f} to {high:,.0f})", flush=True)
    return [statistics.median(values) for values in results.values()]


def verdict(ratio: float, of: str, target: float, at_most: bool = False) -> None:
    met = ratio <= target if at_most else ratio >= target
    aim = f"the target of at {'most' if at_most else 'least'} {target}"
    print(f"  {ratio:.2f} times {of}; {aim} is {'met' if met else 'missed'}", flush=True)
