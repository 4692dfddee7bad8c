"""What a config's settings mean at other batch sizes, in words."""

from ringleader.configs.schedules import Schedule
from ringleader.configs.units import Duration
from ringleader.launcher.commands.scale.plan import Mode
from ringleader.launcher.commands.scale.to_target.trainings import Trainings


def notes(trainings: Trainings) -> list[str]:
    train, said = trainings.study.loaded.config.train, []
    if trainings.study.mode == Mode.STRONG:
        return []
    schedules = {"train.schedule": train.schedule}
    schedules |= {
        f"train.objectives.{name}.schedule": own.schedule
        for name, own in train.objectives.items()
        if own.schedule
    }
    in_steps = ["train.length"] * (train.length.unit == "steps")
    for key, schedule in schedules.items():
        if reference := schedule.reference_batch_size:
            rule = "linear" if schedule.scaling == "linear" else "square-root"
            said.append(f"{key} applies the {rule} scaling rule from a batch of {reference:,}.")
        else:
            said.append(
                f"{key} has no reference_batch_size, so every batch size has the same learning "
                "rate, which usually makes large batches look worse than they are."
            )
        in_steps += [f"{key}.{name}" for name in _given_in_steps(schedule)]
    if any(until.unit == "steps" and until.amount for until in train.freeze.values()):
        in_steps.append("train.freeze")
    if in_steps:
        said.append(
            "What is given in steps has as many steps at every batch size, and so more examples "
            f"at a larger one: {', '.join(in_steps)}."
        )
    return said


def _given_in_steps(schedule: Schedule) -> list[str]:
    return [
        name
        for name, value in schedule
        if any(
            isinstance(x, Duration) and x.unit == "steps" and x.amount
            for x in (value if isinstance(value, list) else [value])
        )
    ]
