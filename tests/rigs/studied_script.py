"""A project for a scaling study of a script, with the results of an earlier, real run."""

import json
import shutil

from tests.rigs.product import FIXTURES

RESULTS = dict.fromkeys(("log.csv", "best.keras", "model.keras"), "a week's work")
BRIEF = ("--repeats", 1, "--warmup", 2, "--steps", 6, "--out", "study")


def make_project(folder):
    shutil.copy(FIXTURES / "dropin" / "studied.py", folder / "train.py")
    (folder / "results").mkdir()
    for name, text in RESULTS.items():
        (folder / "results" / name).write_text(text)
    return folder


def results_in(folder):
    return {path.name: path.read_text("latin-1") for path in (folder / "results").iterdir()}


def study_in(folder):
    return json.loads((folder / "study" / "scaling.json").read_text())
