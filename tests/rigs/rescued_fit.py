"""Compares a run of tests/fixtures/dropin/failing.py with one that nothing has broken."""

from tests.rigs.product import FIXTURES, Run

FAILING = FIXTURES / "dropin" / "failing.py"


def outcome(folder):
    """The last checkpoint, the tables, and the history and weights that `fit` left the script."""
    run = Run(folder)
    return {
        "weights_sha256": run.manifest()["weights_sha256"],
        "state": {key: x.tobytes() for key, x in run.tensors(prefix="").items()},
        "train": run.rows("train", without=["elapsed"]),
        "validation": run.rows("validation", without=["elapsed"]),
        "returned": folder.with_suffix(".txt").read_text(),
    }


def resumed_from(folder):
    return [attempt["first_step"] for attempt in Run(folder).record()["attempts"][1:]]
