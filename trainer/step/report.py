"""What a step tells the host. It is the same on every rank, except where marked."""

from dataclasses import dataclass

import numpy as np

from ringleader.trainer.tracking.means import Sums


@dataclass(frozen=True)
class Report:
    step: int  # how many steps were complete after it
    votes: np.ndarray  # summed over the ranks
    sums: Sums  # to average over the log window
    latest: dict[str, float]  # to log as they were at the last step
    problem: str | None = None  # what was not finite
    own_fault: bool = False  # this rank's own share was not finite
    compute_seconds: float = 0.0  # this rank's, before the exchange
    exchange_seconds: float = 0.0  # this rank's, waiting for the others included
