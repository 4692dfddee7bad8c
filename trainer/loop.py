"""The training loop. Every rank runs it, in step with the others."""

import time
from contextlib import suppress

from ringleader.cluster.protocol import Exit
from ringleader.trainer.assembly import Training
from ringleader.trainer.scores.scoring import Interrupted


def train(training: Training) -> Exit:
    attempt, scoring = training.attempt, training.scoring
    while True:
        # Duties come first, since the last attempt may have left some undone.
        if "log" in attempt.due:
            attempt.log()
        training.summaries.write_due()
        with suppress(Interrupted):
            if "validate" in attempt.due and not attempt.stopping:
                scoring.validate()
            if "test" in attempt.due and not attempt.stopping:
                scoring.test()
        training.profiler.follow()
        if attempt.done or attempt.stopping:
            break
        if attempt.due & {"save", "keep"}:
            attempt.save()

        asked = time.monotonic()
        batch = next(training.batches)
        waited = time.monotonic() - asked
        attempt.advance(training.step(batch, attempt.step, attempt.votes()), waited)

    attempt.wind_up()
    training.summaries.write_due()
    attempt.save()
    if attempt.done and not attempt.due:
        with suppress(Interrupted):
            scoring.test(final=True)
            return attempt.end(complete=True)
    return attempt.end(complete=False)
