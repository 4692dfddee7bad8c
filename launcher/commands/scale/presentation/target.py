"""The time to the target in words and tables, from scaling.json alone."""

from collections import Counter

from ringleader.configs.units import counted
from ringleader.launcher.commands.scale.presentation.tables import without_empty_columns
from ringleader.launcher.commands.scale.presentation.words import listed, minimum, thinned, unit
from ringleader.launcher.commands.scale.to_target.estimates import MISFIT, Part, candidates
from ringleader.launcher.commands.scale.to_target.fit import CONFIDENCE
from ringleader.launcher.commands.scale.to_target.rounding import duration, number
from ringleader.launcher.commands.scale.to_target.trainings import Reach

_CHOICES = ("quickest", "cheapest", "knee")
_INTERVAL = f"{CONFIDENCE:.0%} interval"
_STATES = {
    Reach.AT_ONCE: "met it at the first validation",
    Reach.MISSED: "never reached it",
    Reach.DIVERGED: "diverged",
    Reach.UNFINISHED: "unfinished",
}


def sentences(found: Part) -> list[str]:
    part = found["target"]
    return [*_answer(found), *_unjudged(found), *_gaps(part), *_model(part), *part["notes"]]


def tables(found: Part) -> list[list[list[str]]]:
    part = found["target"]
    batches = [["batch", f"steps to {goal(part)}", _INTERVAL, "fit", "left-out error", "seeds"]]
    for own in part["batches"]:
        error, states = own["left_out_error"], Counter(run["state"] for run in own["runs"])
        batches.append(
            [
                f"{own['batch_size']:,}",
                number(own["steps"]),
                _range(own, "steps"),
                number(own["steps"] and own["fitted_steps"]),
                "" if error is None else f"{error:+.0%}",
                ", ".join(f"{n} {_STATES.get(state, 'reached it')}" for state, n in states.items()),
            ]
        )
    counts = [
        ["ranks", "batch", "steps", "time to target", _INTERVAL, cost_unit(found), _INTERVAL, ""]
    ]
    projected = [point for point in part["points"] if point["projected"] and point["hours"]]
    for own in [*(x for x in part["points"] if not x["projected"]), *thinned(projected)]:
        marks = choices_of(part, own)
        marks += [name for name in ("oversubscribed", "projected", "extrapolated") if own[name]]
        low, high = own["min_hours"], own["max_hours"]
        counts.append(
            [
                f"{own['ranks']:,}",
                f"{own['batch_size']:,}",
                number(own["steps"]),
                duration(own["hours"]) if own["hours"] else "no estimate",
                f"{duration(low)} to {duration(high)}" if low else "",
                number(own["gpu_hours"]),
                _range(own, "gpu_hours"),
                ", ".join(marks),
            ]
        )
    shown = [counts, batches] if any(own["hours"] for own in part["points"]) else [batches]
    return list(map(without_empty_columns, shown))


def choices_of(part: Part, point: Part) -> list[str]:
    return [name for name in _CHOICES if part[name] == point["ranks"] and not point["projected"]]


def objection(found: Part, ranks: int) -> str:
    """To the count that throughput suggests, if the trainings speak against it."""
    part = found["target"]
    hours = {own["ranks"]: own["hours"] for own in candidates(part["points"])}
    if hours and ranks not in hours:
        return f"Nothing shows that {counted(ranks, unit(found))} would reach the target."
    if hours and ranks > part["quickest"]:
        return (
            f"But {counted(ranks, unit(found))} would reach the target later than "
            f"{part['quickest']:,}, since the larger batch needs more examples."
        )
    return ""


def _answer(found: Part) -> list[str]:
    part = found["target"]
    able = {point["ranks"]: point for point in candidates(part["points"])}
    if not able:
        crowded = all(own["oversubscribed"] for own in part["points"] if not own["projected"])
        why = ", since all were oversubscribed" * crowded
        return [f"No rank count can be recommended for reaching {goal(part)}{why}."]

    def named(choice: str) -> str:
        own = able[part[choice]]
        spent = f"{duration(own['hours'])}, {number(own['gpu_hours'])} {cost_unit(found)}"
        return f"{counted(own['ranks'], unit(found))} ({spent})"

    if len(able) == 1:
        lines = [f"Only one rank count can be judged for reaching {goal(part)}: {named('knee')}."]
    else:
        lines = [
            f"To reach {goal(part)}, the quickest choice is {named('quickest')}, and the cheapest "
            f"is {named('cheapest')}. The knee, where the product of time and cost is least, is "
            f"{named('knee')}; ask for that unless only time or only cost matters."
        ]
        if part["quickest"] == part["cheapest"]:
            lines = [
                f"To reach {goal(part)}, ask for {named('knee')}: it is the quickest choice and "
                "the cheapest."
            ]
        (knee,) = (own for own in found["points"] if own["ranks"] == part["knee"])
        if knee["efficiency"] < found["min_efficiency"]:
            lines[0] += f" Its parallel efficiency is below the minimum of {minimum(found)}."
        quickest = able[part["quickest"]]
        close = [
            f"{ranks:,}"
            for ranks, own in able.items()
            if own is not quickest and own["min_hours"] and own["min_hours"] < quickest["max_hours"]
        ]
        if close:
            lines[0] += f" By the intervals, a rank count of {' or '.join(close)} may be as quick."
        if part["quickest"] == max(able) == max(x["ranks"] for x in found["points"]):
            lines[0] += " More ranks than were measured may be quicker still."
    basis = f"The intervals cover the spread of {counted(part['seeds'], 'seed')}"
    if part["seeds"] == 1:
        basis = "With one seed the uncertainty is unknown; --seeds 3 gives intervals"
    elif all(point["repeats"] > 1 for point in found["points"]):
        basis += " and of the timed repeats, but no error of the models"
    else:
        basis += ", but not that of a step time measured once, and no error of the models"
    return [*lines, f"Times leave out start-up, validation and saves. {basis}."]


def _unjudged(found: Part) -> list[str]:
    """Without this, "the quickest" would seem to be of all the counts that were timed."""
    part = found["target"]
    trained = [own["batch_size"] for own in part["batches"]]
    outside = [
        own
        for own in part["points"]
        if not (own["projected"] or own["oversubscribed"])
        and not trained[0] <= own["batch_size"] <= trained[-1]
    ]
    if not outside:
        return []
    return [
        f"This leaves out {listed([own['ranks'] for own in outside], unit(found))}, where the "
        "batch size lies outside those that were trained; add "
        f"{','.join(str(own['batch_size']) for own in outside)} to --batch-sizes."
    ]


def _gaps(part: Part) -> list[str]:
    def having(*states: Reach) -> str:
        own = [x for x in part["batches"] if any(run["state"] in states for run in x["runs"])]
        sizes = ", ".join(f"{x['batch_size']:,}" for x in own)
        return sizes and f"batch size{'s' * (len(own) > 1)} {sizes}"

    lines = []
    barred = "Such a batch size is not fitted, and no rank count near it is recommended"
    if sizes := having(Reach.MISSED):
        lines.append(
            f"At {sizes}, not every seed reached the target within {part['length']}. {barred}; a "
            "longer train.length continues those runs."
        )
    if sizes := having(Reach.DIVERGED):
        lines.append(f"At {sizes}, training diverged. {barred}.")
    if sizes := having(Reach.AT_ONCE):
        lines.append(
            f"At {sizes}, the first validation already met the target, so the steps to it are "
            "unknown; choose a harder target, and check that validate.mode is right."
        )
    runs = [run for own in part["batches"] for run in own["runs"] if run["steps"]]
    if (coarsest := max((x["resolution"] / x["steps"] for x in runs), default=0)) > MISFIT:
        lines.append(
            f"Validations lie up to {coarsest:.0%} of the steps to the target apart, so those "
            "are rough; choose a harder target, or start over with a shorter train.length."
        )
    if sizes := having(Reach.UNFINISHED):
        lines.append(f"The trainings at {sizes} are unfinished, and not counted yet.")
    return lines


def _model(part: Part) -> list[str]:
    if (fit := part["fit"]) is None:
        return []
    used = [own for own in part["batches"] if own["steps"]]
    low, high = fit["min_critical_batch_size"], fit["max_critical_batch_size"]
    if part["steps_from"] != "fit":
        text = (
            f"The curve steps = S_min (1 + B_crit / B) misses the trainings by more than "
            f"{MISFIT:.0%}, so the times use the measured steps, interpolated."
        )
    elif fit["critical_batch_size"]:
        text = f"The critical batch size is about {number(fit['critical_batch_size'])}"
        if part["seeds"] > 1:
            ends = number(low) or "no lower bound", number(high) or "no upper bound"
            text += f" ({_INTERVAL}: {' to '.join(ends) if low and high else ', '.join(ends)})"
        text += f", and no batch size needs fewer than about {number(fit['fewest_steps'])} steps."
    elif fit["fewest_steps"]:
        text = (
            "Larger batches hardly save steps, so the critical batch size lies below "
            f"{used[0]['batch_size']:,}, and these trainings do not tell how far."
        )
    else:
        text = (
            "The steps fall in proportion to the batch size, so the critical batch size lies "
            f"above {used[-1]['batch_size']:,}, and these trainings do not tell how far."
        )
    if len(used) < 3:
        return [f"{text} Two batch sizes cannot test the fit; add some with --batch-sizes."]
    worst = max(used, key=lambda own: abs(own["left_out_error"]))
    return [
        f"{text} Fitted without each batch size in turn, the curve misses its steps by at most "
        f"{abs(worst['left_out_error']):.0%} (at {worst['batch_size']:,})."
    ]


def goal(part: Part) -> str:
    return f"{part['metric']} {part['value']:g}"


def cost_unit(found: Part) -> str:
    return f"{unit(found)}-hours"


def _range(own: Part, name: str) -> str:
    low, high = own[f"min_{name}"], own[f"max_{name}"]
    return f"{number(low)} to {number(high)}" if low else ""
