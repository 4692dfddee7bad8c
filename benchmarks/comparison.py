"""Alternating runs, and their medians with the spread."""

import os
import statistics
import subprocess
from collections.abc import Callable, Mapping, Sequence


def alternate(contenders: Mapping[str, Callable[[], float]], rounds: int, unit: str) -> list[float]:
    """Each one's median. The order turns around every round, so that drift favours none."""
    results: dict[str, list[float]] = {name: [] for name in contenders}
    for number in range(rounds):
        for name in list(contenders)[:: -1 if number % 2 else 1]:
            results[name].append(contenders[name]())
    for name, values in results.items():
        low, middle, high = min(values), statistics.median(values), max(values)
        print(f"  {name:<34}{middle:>8,.0f} {unit}  ({low:,.0f} to {high:,.0f})", flush=True)
    return [statistics.median(values) for values in results.values()]


def output(command: Sequence[str], **variables: str) -> str:
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(f"{' '.join(command)} failed:\n{done.stdout}{done.stderr}")
    return done.stdout
