"""Tables that are long, torn, holed, or saved again by a spreadsheet."""

import os

import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ringleader.cluster.run.folder import RunFolder
from ringleader.cluster.run.ownership import own_tables
from ringleader.cluster.run.table_writing import Table
from ringleader.cluster.run.tables import last_row, read_rows, sample_rows

HEADER = "step,epoch,examples,elapsed,loss\n"


def line(step):
    return f"{step},{step / 8},{step * 16},{step / 2},{1 / step}\n"


def row(step):
    values = (step, step / 8, step * 16, step / 2, 1 / step)
    return dict(zip(HEADER.strip().split(","), values, strict=True))


def text(steps):
    return HEADER + "".join(map(line, steps))


WHOLE = text([10, 20, 30, 40])
CHANGED = {
    "Excel": "\ufeff" + WHOLE.replace("\n", "\r\n"),
    "Excel in Germany": WHOLE.replace(",", ";").replace(".", ",").replace("\n", "\r\n"),
    "tabs and no last line end": WHOLE.replace(",", "\t").rstrip(),
    "quoted": "".join('"' + x.replace(",", '","') + '"\n' for x in WHOLE.splitlines()),
    "sorted by loss": text([40, 30, 20, 10]),
    "a total and empty rows": WHOLE + ",,,,\n\nmean,,,,0.05\n",
    "a hole": text([10, 20, 30]) + "35,4.3" + "\0" * 5000 + line(40),
    "a hole that ends in a row": text([10, 20, 30]) + "\0" * 9 + line(35)[1:] + line(40),
}


@pytest.mark.parametrize("content", CHANGED.values(), ids=CHANGED)
def test_a_changed_table_is_read_and_goes_on_and_the_original_is_kept(tmp_path, content):
    folder = RunFolder(tmp_path)
    folder.metrics.mkdir()
    (path := folder.table("train")).write_bytes(content.encode())
    assert own_tables(folder) == [path]
    assert (read_rows(path), last_row(path)) == ([row(x) for x in (10, 20, 30, 40)], row(40))
    table = Table(path, lambda file: folder.move_aside(file, "table"))
    table.rewind(30)
    table.append(row(31))
    assert path.read_text() == text([10, 20, 30, 31])
    assert [x.read_bytes() for x in tmp_path.glob("set-aside/*/*")] == [content.encode()]


def test_a_last_row_without_its_line_end_is_not_trusted_and_not_destroyed(tmp_path):
    (path := tmp_path / "train.csv").write_text(WHOLE.rstrip())
    Table(path, lambda file: file.rename(tmp_path / "kept")).rewind(40)
    assert path.read_text() == text([10, 20, 30])
    assert (tmp_path / "kept").read_text() == WHOLE.rstrip()


@settings(max_examples=60, deadline=None)
@given(st.integers(0, 300), st.integers(-1, 300), st.integers(0, 20), st.sampled_from([0, 9000]))
def test_a_rewind_keeps_exactly_the_whole_rows_up_to_its_step(
    tmp_path_factory, count, step, torn, zeros
):
    path = tmp_path_factory.getbasetemp() / "rewound.csv"
    path.write_text(
        text(range(1, count + 1)) + line(count + 1).rpartition(",")[0][:torn] + "\0" * zeros
    )
    assert last_row(path) == (row(count) if count else None)
    table = Table(path, set_aside=pytest.fail)
    table.rewind(step)
    table.append(row(1000))
    table.append(row(1000))
    assert path.read_text() == text([*range(1, min(count, step) + 1), 1000])


def test_a_long_table_is_read_only_where_it_is_needed(tmp_path):
    (path := tmp_path / "train.csv").write_text(text(range(1, 100_001)))
    process = psutil.Process()
    before = process.io_counters().read_chars
    assert last_row(path) == row(100_000)
    Table(path, pytest.fail).rewind(99_990)
    sample = sample_rows(path, 50, step=31_415)
    assert process.io_counters().read_chars - before < os.path.getsize(path) / 5
    steps = [x["step"] for x in sample]
    assert sample == [row(step) for step in sorted(steps)] and 50 <= len(steps) <= 52
    assert {1, 31_415, 99_990} <= set(steps) and 45_000 < steps[26] < 55_000
