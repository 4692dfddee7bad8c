"""Text in the CSV files that we write is safe to open in a spreadsheet."""

import csv
from contextlib import closing

import numpy as np

from ringleader.trainer.inference.per_example import PerExampleCsv


def test_no_name_or_predicted_text_becomes_a_formula(tmp_path):
    risky = ["=1+1", "+1", "-a.png", "@SUM(A1)", " =1", "\t=1", "\r=1"]
    texts = [*risky, 'a,"=1"\n=2']
    with closing(PerExampleCsv(tmp_path / "a.csv", texts.__getitem__)) as listing:
        said = np.array([text.encode() for text in texts], object)
        listing.add(np.arange(len(texts)), {"said": said, "error": np.full(len(texts), -1.5)})
    with (tmp_path / "a.csv").open(newline="") as file:
        _, *rows = csv.reader(file)
    expected = [*(f"'{text}" for text in risky), texts[-1]]
    assert [row[1:] for row in rows] == [[text, text, "-1.5"] for text in expected]
