"""After a failure in a script's `fit`, a rank saves the last step, and the run ends as if unbroken.

An epoch has 5 steps and 3 batches of validation.
"""

import sys

import pytest

from tests.rigs.product import Run, bare_mpirun, ringleader
from tests.rigs.rescued_fit import FAILING, outcome, resumed_from

# For each kind of model: a place, which pass of it in the attempt fails, and the step to be saved.
FAULTS = {
    "plain": [
        ("batch_begin", 3, 2),
        ("step", 2, 3),
        ("epoch_begin", 2, 5),
        ("batch_end", 5, 10),
        ("step", 1, 10),
        ("validation", 4, 15),
    ],
    "tables+averaged+executions": [
        ("step", 3, 2),
        ("batch_end", 2, 5),
        ("step", 6, 10),
        ("validation", 1, 15),
    ],
    "recurrent+scaled+accumulated": [("step", 4, 3), ("epoch_end", 1, 5)],
    "two": [("step", 6, 2), ("validation", 1, 5)],  # between the updates of step 3
    "eager": [("step", 5, 3), ("validation", 1, 5)],  # its first pass only makes the variables
    "xla": [("batch_end", 3, 3)],
}


@pytest.fixture(scope="module", params=[1, 2], ids=["alone", "by rank 1"])
def series(request, tmp_path_factory):
    folder, ranks = tmp_path_factory.mktemp("series"), request.param
    prefix = bare_mpirun(ranks, "--mca", "pml", "ob1") if ranks > 1 else ()
    plans = [" ".join([kind, *(f"{x}:{n}" for x, n, _ in each)]) for kind, each in FAULTS.items()]
    ringleader(FAILING, "series", *plans, program=sys.executable, prefix=prefix, cwd=folder).expect(
        0
    )
    return folder


@pytest.mark.parametrize("kind", FAULTS)
def test_a_script_that_catches_its_failures_goes_on_from_the_last_step(series, kind):
    assert resumed_from(series / kind) == [step for *_, step in FAULTS[kind]]
    assert outcome(series / kind) == outcome(series / f"{kind}-unbroken")


def launch(folder, *fault):
    settings = ["--run-dir", "run", "log.every=2", *["watchdog.timeout=15s"] * ("hang" in fault)]
    return ringleader(
        "run", "-n", 2, *settings, "--", "python", FAILING, "plain", *fault, cwd=folder
    )


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    launch(folder).expect(0)
    return outcome(folder / "run")


@pytest.mark.parametrize(
    ("fault", "kind", "step"),
    [
        ("step 8 0 kill", "killed", 7),
        ("epoch_end 2 0 kill", "killed", 10),
        ("batch_end 8 1 kill", "killed", 8),
        ("validation 4 1 raise", "error", 10),
        ("input 8 0 raise", "error", 7),
        ("step 9 0 hang", "hang", 8),
        ("step 8 1 nan", "non_finite", 7),
    ],
)
def test_a_launch_that_loses_a_rank_resumes_to_the_unbroken_result(
    tmp_path, unbroken, fault, kind, step
):
    run, failed = Run(tmp_path / "run"), launch(tmp_path, *fault.split())
    if failed.code:  # or the launcher has started it again
        assert run.status()["failure"]["kind"] == kind
        ringleader("resume", run, cwd=tmp_path).expect(0)
    assert resumed_from(run.path) == [step]
    assert f"step {step}, the last completed one, is saved" in failed.output
    assert outcome(run.path) == unbroken


def test_an_exception_is_rescued_under_bare_mpirun(tmp_path, unbroken):
    words = [FAILING, "plain", "batch_end", 8, 1, "raise"]
    for code in (1, 0):
        ringleader(*words, program=sys.executable, prefix=bare_mpirun(2), cwd=tmp_path).expect(code)
    assert resumed_from(tmp_path / "run") == [8]
    assert outcome(tmp_path / "run")["returned"] == unbroken["returned"]
