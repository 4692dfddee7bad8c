"""What a study's results mean, in sentences. The first says how many GPUs to ask for."""

from collections.abc import Sequence

from ringleader.cluster.supervision.gpu_use import IDLE_UTILIZATION
from ringleader.configs.units import counted
from ringleader.launcher.commands.scale.efficiency import percent
from ringleader.launcher.commands.scale.presentation import target
from ringleader.launcher.commands.scale.presentation.words import listed, minimum, unit
from ringleader.launcher.commands.scale.results import PARTS, Results

_SCALES_WELL = 0.9
_STRAGGLES = 1.2
_WAITS = 0.2


def findings(found: Results) -> list[str]:
    points, to_target = found["points"], found.get("target")
    fair = comparable(points)
    lines = [*found.get("warnings", ()), *(target.sentences(found) if to_target else ())]
    lines.append(_answer(found, fair))
    lines += found.get("notes", ())
    if fair[1:]:
        lines += [target.objection(found, _best(found, fair)["ranks"])] if to_target else []
        lines += [_dips(found, fair), _close_calls(found, fair), _baseline(found)]
        if found["mode"] == "weak" and not to_target and _best(found, fair) is not fair[0]:
            lines.append(
                "In weak scaling the global batch grows with the job, and a larger batch may need "
                "more examples to reach the same score, which throughput does not show."
            )
    if fair and (crowded := [point for point in points if point["oversubscribed"]]):
        lines.append(
            f"With {_ranks(crowded)}, some shared a {_shared(found)} (oversubscription), so "
            "those figures are left out of this answer."
        )
    if fair:
        lines += [_bottleneck(found, fair[0], fair[-1]), _outlook(found, fair)]
    return [line for line in (*lines, *gpu_remarks(found)) if line]


def comparable(points: Sequence[Results]) -> list[Results]:
    """The points whose efficiency means something. None does against an oversubscribed baseline."""
    return [p for p in points if not p["oversubscribed"] and not points[0]["oversubscribed"]]


def gpu_remarks(found: Results) -> list[str]:
    """GPUs that idle, and figures that are missing."""
    if found["device"] != "gpu":
        return []
    points, lines = found["points"], []
    known = [point for point in points if point.get("min_gpu_utilization") is not None]
    if idle := [point for point in known if point["min_gpu_utilization"] < IDLE_UTILIZATION]:
        worst = min(idle, key=lambda point: point["min_gpu_utilization"])
        lines.append(
            f"Warning: a GPU is mostly idle with {_ranks(idle)}, at a utilisation as low as "
            f"{worst['min_gpu_utilization']:.0%} (rank {worst['idlest_rank']} of {worst['ranks']})."
            " The usual causes are slow input and a batch that is too small for the GPU."
        )
    if missing := [point for point in points if point not in known]:
        which = f" with {_ranks(missing)}" if known else ""
        lines.append(
            f"GPU utilisation was not recorded{which}. NVML may have been out of reach, as in some "
            "containers. MIG instances and jobs of an earlier Ringleader report none."
        )
    return lines


def _answer(found: Results, fair: Sequence[Results]) -> str:
    if not fair[1:]:
        return f"Throughput cannot yet say how many {unit(found)}s to ask for: {_lack(found, fair)}"
    base, best, least = fair[0], _best(found, fair), minimum(found)
    larger = next((point for point in fair if point["ranks"] > best["ranks"]), None)
    ask = "Throughput alone would suggest" if found.get("target") else "Ask for"
    if best is base:
        most = "no more than " * (base["ranks"] > 1)
        text = f"{ask} {most}{_job(found, base)}."
    else:
        text = (
            f"{ask} {_job(found, best)}: that trains {best['speedup']:.2f} times as fast as "
            f"{_count(found, base)}, at a parallel efficiency of {_efficiency(found, best)}."
        )
    if not larger:
        return f"{text} Larger counts are untested, and may also reach {least}."
    if (slower := 1 - larger["speedup"] / best["speedup"]) >= 0:
        how = f"{slower:.0%} slower" if slower >= 0.05 else "no faster"
        return f"{text} With {_count(found, larger)} training is {how}."
    return (
        f"{text} With {_count(found, larger)} the speed-up is {larger['speedup']:.2f} and the "
        f"parallel efficiency {_efficiency(found, larger)}, below the minimum of {least}."
    )


def _lack(found: Results, fair: Sequence[Results]) -> str:
    remedy = f"Measure where each rank has a {_shared(found)} of its own."
    if not fair:
        return (
            f"ranks shared a {_shared(found)} (oversubscription) even in the smallest job. {remedy}"
        )
    if found["points"][1:]:
        return f"only {_count(found, fair[0])} ran without oversubscription. {remedy}"
    return f"only one count, {_count(found, fair[0])}, was measured. Add larger counts to --ranks."


def _best(found: Results, points: Sequence[Results]) -> Results:
    """The fastest of those that are efficient enough, which the baseline always is."""
    good = [point for point in points if point["efficiency"] >= found["min_efficiency"]]
    return max(good, key=lambda point: point["speedup"])


def _dips(found: Results, fair: Sequence[Results]) -> str:
    smaller = fair[: fair.index(_best(found, fair))]
    if not (dips := [point for point in smaller if point["efficiency"] < found["min_efficiency"]]):
        return ""
    where = " and ".join(f"{_count(found, p)} ({_efficiency(found, p)})" for p in dips)
    return (
        f"Parallel efficiency dips below {minimum(found)} with {where} and then recovers, which "
        "may be noise; more --repeats would tell."
    )


def _close_calls(found: Results, fair: Sequence[Results]) -> str:
    def passes(point: Results, end: str) -> bool:
        share = point[f"{end}_examples_per_second"] / point["examples_per_second"]
        return bool(point["efficiency"] * share >= found["min_efficiency"])

    if not (close := [point for point in fair[1:] if passes(point, "min") != passes(point, "max")]):
        return ""
    return (
        f"With {_ranks(close)} the repeats fall on both sides of "
        f"{minimum(found)}, so that is a close call."
    )


def _baseline(found: Results) -> str:
    if (base := found["points"][0])["ranks"] == 1:
        return ""
    return (
        f"Speed-up and parallel efficiency are relative to {_count(found, base)}, the smallest "
        "count measured, so they leave out what is lost up to there."
    )


def _bottleneck(found: Results, base: Results, point: Results) -> str:
    """The part of the step that has grown most over its ideal, or else the largest part."""
    if point["compute_ms"] is None:  # of a script's step, only the wait for input is known
        if (waits := point["input_ms"] / point["step_ms"]) < _WAITS:
            return ""
        return (
            f"With {_count(found, point)}, {waits:.0%} of a step is spent waiting for the input "
            "pipeline; give each rank more cores, or prefetch."
        )
    ideal = base["ranks"] / point["ranks"] if found["mode"] == "strong" else 1
    losses = {name: point[f"{name}_ms"] - base[f"{name}_ms"] * ideal for name in PARTS}
    scales_well = point["efficiency"] >= max(_SCALES_WELL, found["min_efficiency"])
    worst = max(PARTS, key=lambda name: point[f"{name}_ms"] if scales_well else losses[name])
    share = f"{point[f'{worst}_ms'] / point['step_ms']:.0%} of a step"
    causes = {
        "input": f"the input pipeline ({share}); give each rank more cores, or pack the data",
        "compute": f"computing the gradients ({share})",
        "allreduce": f"the all-reduce ({share}); a larger batch for each rank, gradient "
        "compression (allreduce.compression) or a faster network would help",
        "update": f"the optimizer's update and other fixed costs ({share})",
    }
    if worst == "compute" and not scales_well:
        causes[worst] += ", which slows down as ranks share a host or their batches shrink"
    if worst == "allreduce" and point["slowest_factor"] > _STRAGGLES:
        causes[worst] = (
            f"a straggler: rank {point['slowest_rank']} takes {point['slowest_factor']:.1f} times "
            "as long as the median rank, and the others wait for it"
        )
    return f"With {_count(found, point)} the bottleneck is {causes[worst]}."


def _outlook(found: Results, fair: Sequence[Results]) -> str:
    projection = found["projection"]
    if not (fair[1:] and projection and (points := projection["points"])):
        return ""
    if found.get("target"):  # whose table has the projection, with the steps that a batch needs
        return ""
    best = _best(found, [*fair, *points])
    if best in points:
        text = (
            f"up to {_count(found, best)} may be worth asking for, at a parallel efficiency of "
            f"{_efficiency(found, best)}"
        )
    else:
        text = (
            f"a larger job would not pay; {_count(found, points[0])} would have a parallel "
            f"efficiency of {_efficiency(found, points[0])}"
        )
    text = f"By the projection, which is a model and no measurement, {text}."
    if (error := projection["left_out_error"]) is not None:
        largest = counted(projection["fitted_ranks"][-1], unit(found))
        text += f" Fitted without {largest}, its error on that throughput is {error:+.0%}."
    if not projection["across_hosts"]:
        text += " It rests on one host, and knows nothing of your network."
    return text


def _count(found: Results, point: Results) -> str:
    return counted(point["ranks"], unit(found))


def _job(found: Results, point: Results) -> str:
    return _count(found, point) + (f" on {point['nodes']:,} nodes" if point["nodes"] > 1 else "")


def _efficiency(found: Results, point: Results) -> str:
    return percent(point["efficiency"], found["min_efficiency"])


def _shared(found: Results) -> str:
    return "GPU" if found["device"] == "gpu" else "core"


def _ranks(points: Sequence[Results]) -> str:
    return listed([point["ranks"] for point in points], "rank")
