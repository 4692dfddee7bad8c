"""How far a run has come, in steps, examples, epochs and seconds."""

from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction

from ringleader.cluster.run.tables import Row
from ringleader.configs.units import Duration


@dataclass
class TrainingProgress:
    step: int
    examples: int
    seconds: float  # spent on steps, by rank 0's clock
    epochs_at: Callable[[int], Fraction]  # how many epochs are done after a step

    def measure(self, duration: Duration) -> Fraction | float:
        """How many of these durations the run has behind it."""
        if duration.unit == "seconds":
            return self.seconds / duration.amount
        done = self.step if duration.unit == "steps" else self.epochs_at(self.step)
        return done / duration.amount

    def position(self) -> Row:
        """The columns with which each row of a table begins."""
        return {
            "step": self.step,
            "epoch": round(float(self.epochs_at(self.step)), 6),
            "examples": self.examples,
            "elapsed": round(self.seconds, 3),
        }
