"""The status JSON's `gpus` in words, for `status` and for the report."""

from collections.abc import Mapping
from typing import Any

from ringleader.cluster.supervision.gpu_use import whose
from ringleader.cluster.terminal import readable
from ringleader.configs.units import counted


def energy(joules: float) -> str:
    hours = joules / 3600
    amount, unit = (hours / 1000, "kWh") if hours >= 1000 else (hours, "Wh")
    return f"{readable(float(f'{amount:.3g}'))} {unit}"


def memory(used: int, total: int | None) -> str:
    return f"{used / 2**30:.1f}" + (f" of {total / 2**30:.1f}" if total else "") + " GiB"


def total_energy(gpus: Mapping[str, Any]) -> str | None:
    joules = gpus["energy_joules"]
    return "at least " * (not gpus["energy_complete"]) + energy(joules) if joules else None


def figures(gpu: Mapping[str, Any]) -> dict[str, str]:
    """Those that are known, of one GPU or of all."""
    busy, used, watts = gpu["utilization"], gpu["memory_bytes"], gpu.get("watts")
    texts = {
        "utilisation": None if busy is None else f"{busy:.0%}",
        "peak memory": None if used is None else memory(used, gpu["memory_total_bytes"]),
        "mean power": None if watts is None else f"{watts:,.0f} W",
    }
    return {name: text for name, text in texts.items() if text}


def status_rows(gpus: Mapping[str, Any] | None, each: bool) -> list[tuple[str, str]]:
    """`each` adds a row for each GPU that the status lists."""
    if not gpus:
        return []
    count, listed = gpus["count"], gpus["devices"] if each and gpus["count"] > 1 else []
    rows = [("GPUs", _line(counted(count, "GPU"), gpus))]
    if 0 < len(listed) < count:
        rows.append(("", f"the {len(listed)} least busy:"))
    rows += [("", _line(f"{whose(x['ranks'])} on {x['host']}", x)) for x in listed]
    return [*rows, ("GPU energy", used)] if (used := total_energy(gpus)) else rows


def _line(subject: str, gpu: Mapping[str, Any]) -> str:
    known = ", ".join(f"{name} {text}" for name, text in figures(gpu).items())
    return f"{subject}: {known}" if known else subject
