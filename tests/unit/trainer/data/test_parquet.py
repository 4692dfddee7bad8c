"""Parquet tables, as pandas, Spark and Hugging Face lay them out."""

import errno
import subprocess
import sys
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from uuid import UUID

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from ringleader.configs.errors import DataError, UsageError
from ringleader.trainer import read_table
from ringleader.trainer.data.files.tables import parquet

LARGE = 2**62 + 1  # no float is equal to it
NOON = datetime(2024, 1, 2, 12, 0, 0, 500_000, UTC)


def write(path, row_group_size=2, **columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path, row_group_size, write_page_checksum=True)
    return path


def rows(array):
    return [row.tolist() if isinstance(row, np.ndarray | np.generic) else row for row in array]


@pytest.mark.parametrize(
    ("stored", "kind", "expected"),
    [
        (["a ", None, "é"], str, ["a ", "", "é"]),
        (pa.array(["y", "x", None]).dictionary_encode(), str, ["y", "x", ""]),
        ([LARGE, None, -3], int, [LARGE, 1, -3]),
        (pa.array([2**64 - 1], pa.uint64()), str, [str(2**64 - 1)]),
        ([7.0, np.nan, None], int, [7, 1, 1]),
        (np.float16([0.5, 2, np.nan]), float, [0.5, 2, 1]),
        ([False, None, True], bool, [False, True, True]),
        ([False, True], float, [0, 1]),
        (["1.5", "NA", None], float, [1.5, 1, 1]),
        ([Decimal("2.000"), None], int, [2, 1]),
        ([None, None], float, [1, 1]),
        ([NOON, None], float, [NOON.timestamp(), 1]),
        ([date(1969, 12, 31)], int, [-86_400]),
        ([date(2024, 1, 2)], str, ["2024-01-02"]),
        ([timedelta(minutes=2)], int, [120]),
        (pa.array([UUID(int=5).bytes], pa.uuid()), str, [str(UUID(int=5))]),
        ([b"\xff\0", b"a"], bytes, [b"\xff\0", b"a"]),
        ([{"bytes": b"\xff\0", "path": "a.jpg"}], bytes, [b"\xff\0"]),
        ([[0.5, None], None, [3, 4]], float, [[0.5, 1], [1, 1], [3, 4]]),
        ([[7], [], [8, 9]], int, [[7], [], [8, 9]]),
        ([["a"], ["b", "c"]], str, [["a"], ["b", "c"]]),
        ([[[1, 2]], [[3, 4], [5, 6]], []], int, [[[1, 2]], [[3, 4], [5, 6]], []]),
        (
            pa.FixedShapeTensorArray.from_numpy_ndarray(np.arange(4).reshape(1, 2, 2)),
            int,
            [[[0, 1], [2, 3]]],
        ),
    ],
)
def test_each_stored_type_gives_its_values(tmp_path, stored, kind, expected):
    path = write(tmp_path / "a.parquet", **{"My Column": stored})
    found = read_table(path, {"my_column": kind}, missing=1)["my_column"]
    assert rows(found) == expected
    ragged = isinstance(expected[0], list) and len({*map(len, expected)}) > 1
    assert found.dtype == (object if ragged or kind in (str, bytes) else kind)


@pytest.mark.parametrize(
    ("stored", "kind", "message"),
    [
        ([1, 2, None], int, r"a\.parquet, row 3: x is empty; .* missing=-1"),
        ([1.0, np.nan], float, "row 2: x is empty"),
        ([[1, 2], [3], [4, None]], int, "row 3: x is empty"),
        ([1, 1.5], int, "row 2: x is 1.5, which is not a whole number"),
        ([float(LARGE)], int, "may have lost its last digits"),
        ([np.inf], float, "too large"),
        (pa.array([2**63], pa.uint64()), int, "too large for int64; read it as str"),
        ([0, 2], bool, "row 2: x is 2, which is neither 0 nor 1"),
        ([{"a": 1, "b": 2}], int, r"ask for one of x\.a, x\.b"),
        ([{"bytes": None, "path": "a.jpg"}], bytes, r"has no bytes; .* x\.path"),
        ([b"\xff"], str, "cannot be read as str"),
        (pa.array([], pa.int8()), int, "has no rows"),
    ],
)
def test_what_would_change_a_value_is_refused(tmp_path, stored, kind, message):
    with pytest.raises(DataError, match=message):
        read_table(write(tmp_path / "a.parquet", x=stored), {"x": kind})


def test_a_field_is_named_with_a_dot_and_a_wrong_name_gets_a_hint(tmp_path):
    path = write(tmp_path / "table", objects=[{"box": [1, 2], "id": 3}, None])
    assert rows(read_table(path, {"objects.box": int}, missing=0)["objects.box"]) == [
        [1, 2],
        [0, 0],
    ]
    with pytest.raises(DataError, match=r"no column called object\.id; did you mean objects\.id"):
        read_table(path, {"object.id": int})


def test_a_folder_of_parts_is_one_table_in_the_order_of_their_numbers(tmp_path):
    folder = tmp_path / "table.parquet"
    write(folder / "year=9/part.10.snappy.parquet", x=pa.array([3], pa.int8()))
    write(folder / "year=9/part.9.snappy.parquet", x=[1, 2])
    write(folder / "year=10/000000_0", x=[None])
    write(folder / "year=__HIVE_DEFAULT_PARTITION__/part.0.parquet", x=[5.0])
    write(folder / "year=11/part.0.parquet", x=pa.array([], pa.string()))
    write(folder / "_temporary/0/part.0.parquet", x=[99])
    (folder / "_SUCCESS").touch()
    (folder / "year=9/.part.9.snappy.parquet.crc").touch()
    found = read_table(folder, {"x": int, "year": int}, missing=-1)
    np.testing.assert_equal(found, {"x": [1, 2, 3, -1, 5], "year": [9, 9, 9, 10, -1]})
    with pytest.raises(DataError, match="year=10/000000_0, row 1: x is empty"):
        read_table(folder, {"x": int})
    write(folder / "year=12/part.0.parquet", x=["a"])
    with pytest.raises(DataError, match="disagree on the type of x"):
        read_table(folder, {"x": int})
    (folder / "_delta_log").mkdir()
    with pytest.raises(DataError, match="Delta Lake, whose files also hold deleted rows"):
        read_table(folder, {"x": int})


@pytest.mark.parametrize("name", ["data/{}-00000-of-00001", "{}/0000", "split={}/part-0"])
def test_splits_are_not_read_as_one_unless_they_are_listed(tmp_path, name):
    train = write(tmp_path / f"{name.format('train')}.parquet", x=[1])
    test = write(tmp_path / f"{name.format('test')}.parquet", x=[2])
    with pytest.raises(DataError, match=r"several splits \(test, train\)"):
        read_table(tmp_path, {"x": int})
    assert rows(read_table(tmp_path / f"{name.format('tr*')}.parquet", {"x": int})["x"]) == [1]
    assert rows(read_table([train, test], {"x": int})["x"]) == [1, 2]


@pytest.mark.parametrize(
    "damage", [lambda raw: raw[:-9], lambda raw: raw.replace(b"fern", b"fer?", 1)]
)
def test_a_damaged_file_is_named(tmp_path, damage):
    path = write(tmp_path / "a.parquet", x=["fern"])
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(DataError, match=r"cannot read the Parquet file .*a\.parquet"):
        read_table(path, {"x": str})


def test_the_limit_counts_only_the_columns_that_are_read_and_unpacked(tmp_path, monkeypatch):
    path = write(tmp_path / "a.parquet", None, x=[1], zeros=[np.zeros(100_000)])
    monkeypatch.setattr(parquet, "MAX_BYTES", 100_000)
    assert path.stat().st_size < 10_000 and rows(read_table(path, {"x": int})["x"]) == [1]
    with pytest.raises(DataError, match="larger than the limit"):
        read_table(path, {"zeros": float})


def test_a_passing_io_error_is_waited_out(tmp_path, monkeypatch):
    path, real = write(tmp_path / "a.parquet", x=[1]), Path.open
    errors = [OSError(errno.ESTALE, "Stale file handle")]

    def stale_once(self, *arguments):
        if errors:
            raise errors.pop()
        return real(self, *arguments)

    monkeypatch.setattr(Path, "open", stale_once)
    assert rows(read_table(path, {"x": int})["x"]) == [1] and not errors


def test_without_pyarrow_the_message_says_what_to_install(tmp_path, monkeypatch):
    path = write(tmp_path / "a.parquet", x=[1])
    monkeypatch.delitem(sys.modules, parquet.__name__)
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(UsageError, match=r"is a Parquet table, .* -m pip install pyarrow"):
        read_table(path, {"x": int})


def test_only_a_parquet_table_loads_pyarrow(tmp_path):
    (path := tmp_path / "a.csv").write_text("x\n1\n")
    code = (
        "import sys, ringleader.trainer.data.files.catalogue; from ringleader import trainer;"
        "print(trainer.read_table(sys.argv[1], {'x': int})['x'], 'pyarrow' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code, path], text=True) == "[1] False\n"
