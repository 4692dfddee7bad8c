"""The stretch of a run between two amendments. An attempt has the settings of just one."""

from dataclasses import dataclass

from ringleader.cluster.run.course import Course
from ringleader.cluster.run.records import Manifest


@dataclass(frozen=True)
class Stage:
    course: Course  # up to the amendment that is in force
    until: int | None = None  # the step of the next

    @classmethod
    def at(cls, course: Course, start: Manifest, reached: int | None) -> "Stage":
        """`reached`: the step at which this launch has ended the stage before.

        What is still due at a step, such as a validation, belongs to the settings that led there.
        So it makes no difference whether the run stopped before that or after.
        """
        settled = start.step == reached or not start.values.get("due")
        in_force = course.before(start.step + settled)
        ahead = course.amendments[len(in_force.amendments) :]
        return cls(in_force, ahead[0].step if ahead else None)
