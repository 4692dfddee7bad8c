"""CSV tables as people save them."""

import csv
import logging

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ringleader.configs.errors import ApiError, DataError
from ringleader.trainer import read_table

COLUMNS = {"file name": str, "weight": float, "count": int}
CLEAN = 'file name,weight,count\n"é, 1.png",1.5,3\nb.png,-2.125,1200\n'
EXPECTED = {"file name": ["é, 1.png", "b.png"], "weight": [1.5, -2.125], "count": [3, 1200]}


def read(folder, content, columns=COLUMNS, **options):
    (path := folder / "a.csv").write_bytes(
        content.encode() if isinstance(content, str) else content
    )
    return {name: cells.tolist() for name, cells in read_table(path, columns, **options).items()}


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.encode("utf-16-be"),
        CLEAN.encode("cp1252"),
        CLEAN.replace("\n", " \r\n\r\n"),
        CLEAN.replace("\n", "\r"),
        f"```csv\n{CLEAN}```\n",
        f"Weights, by file,,\n,,\n{CLEAN},,\n",
        "sep=;\nFile_Name;WEIGHT;Count\né, 1.png;1,5;3,0\nb.png;-2,125;1200\n",
        'count\tnote\tweight\tfile name\n3\t"a\nb"\t15e-1\té, 1.png\n1200\t\t\u22122.125\tb.png',
        CLEAN.replace("b.png", "\ufefffile name,weight,count\nb.png"),
        CLEAN.replace("file name", "\u200bfile\u00a0name").replace("1.5", "\u202a1.5\u202c"),
        '"","file name","weight","count"\n"1","é, 1.png",1.5,3\n"2","b.png",-2.125,1.2e+03\n',
        '"file name" "weight" "count"\n"é, 1.png" 1.5 3\n"b.png" -2.125 1200\n',
        f"# {CLEAN}",
    ],
)
def test_every_spelling_gives_the_clean_files_result(tmp_path, content):
    assert read(tmp_path, content) == EXPECTED


@pytest.mark.parametrize("content", ["5,0.250\n20,1.125\n", "5;0,250\n20;1,125\n"])
def test_a_table_may_have_no_header(tmp_path, content):
    found = read(tmp_path, content, {"quality": int, "bpp": float}, header=False)
    assert found == {"quality": [5, 20], "bpp": [0.25, 1.125]}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("file name,weight,count\n", "a header but no rows"),
        (CLEAN.replace("weight", "wieght"), "no column called weight; did you mean wieght"),
        (CLEAN.replace("count", "count,Count"), "two columns called count"),
        (CLEAN.replace("1.5", "1,5"), ":2: 4 cells, where 3 are expected"),
        (CLEAN.replace("1.5", ""), ":2: weight is empty"),
        (CLEAN.replace("1.5", "1.5 kg"), ":2: weight is '1.5 kg'"),
        (CLEAN.replace("1200", "1.200"), ":3: count is '1.200', .* decimals or thousands"),
        (CLEAN.replace("1200", "1.5"), ":3: .* not a whole number"),
        (CLEAN.replace("-2.125", '"2,125"'), ":3: .* decimals or thousands"),
        (CLEAN.replace('png"', "png"), ":2: a quotation mark opens here"),
        (f"{CLEAN}Total,-0.625,1203\n", ":4: this row holds totals"),
        (CLEAN.replace("1200", "NA"), ":3: count is 'NA'; .* missing=-1"),
        (CLEAN.replace(",1200\n", ""), ":3: the row ends after 2 of 3 cells"),
        (f"{CLEAN}c.png,1,7\nd.png,1,9\n,1.375,1219\n", ":6: this row holds totals"),
        (b"PK\3\4" + bytes(26) + b"[Content_Types].xml", "it is an Excel"),
        (CLEAN.encode("cp1252") + b"\x81", "save it as UTF-8"),
    ],
)
def test_what_is_ambiguous_or_wrong_is_named(tmp_path, content, message):
    with pytest.raises(DataError, match=message):
        read(tmp_path, content)


SPARSE = "file,note,rust,seen\na.jpg,,1.5,TRUE\nb.jpg,NA,{0},{0}\nc.jpg,x,0,no\n"
FINDINGS = {"note": str, "rust": float, "seen": bool}


@pytest.mark.parametrize("empty", ["", " ", '""', "NA", "nan", "#N/A", "NULL", "\\N", "?"])
def test_missing_is_the_value_of_an_empty_cell(tmp_path, empty):
    found = read(tmp_path, SPARSE.format(empty), FINDINGS, missing=1)
    assert found == {"note": ["", "NA", "x"], "rust": [1.5, 1, 0], "seen": [True, True, False]}
    own = {"note": "-", "rust": np.nan, "seen": False}
    found = read(tmp_path, SPARSE.format(empty), FINDINGS, missing=own)
    np.testing.assert_equal(list(found.values()), [["-", "NA", "x"], [1.5, np.nan, 0], [1, 0, 0]])


def test_empty_text_needs_no_value_and_costs_no_row(tmp_path):
    assert read(tmp_path, SPARSE.format(""), {"rust": str}) == {"rust": ["1.5", "", "0"]}
    assert read(tmp_path, 'a\n1\n""\n3\n\n', {"a": int}, missing=0) == {"a": [1, 0, 3]}
    found = read(tmp_path, "1,\n2\t,5\n", {"a": int, "b": int}, header=False, missing=0)
    assert found == {"a": [1, 2], "b": [0, 5]}
    found = read(tmp_path, "a,b,c\nx,1\ny,2,3\n", {"c": int}, missing=0)
    assert found == {"c": [0, 3]}
    found = read(tmp_path, "a,n\nx,1\ny,2\n,3\n", {"a": str, "n": int})
    assert found == {"a": ["x", "y", ""], "n": [1, 2, 3]}


@pytest.mark.parametrize(
    ("columns", "missing", "error", "message"),
    [
        ({"seen": int}, np.nan, DataError, ":2: seen is empty, and missing=nan is no int"),
        ({"seen": int}, 0.5, DataError, "missing=0.5 is no int"),
        ({"seen": float}, "0", DataError, "missing='0' is no float"),
        ({"seen": int}, {"sen": 0}, ApiError, "did you mean seen"),
        ({"seen": str}, {"seen": 0}, ApiError, "which is no str"),
        ({"file": str, "seen": str}, None, DataError, ":4: the row ends after 1 of 2 cells"),
    ],
)
def test_missing_is_never_bent_to_fit_and_fills_no_note(tmp_path, columns, missing, error, message):
    content = "file,seen\na,\nb,1\n" + "Source: a survey\n" * ("file" in columns)
    with pytest.raises(error, match=message):
        read(tmp_path, content, columns, missing=missing)


def test_texts_that_look_alike_are_one_and_a_lone_odd_one_is_kept_and_noted(tmp_path, monkeypatch):
    monkeypatch.setattr(logging.getLogger("ringleader"), "warning", (notes := []).append)
    content = "file,label\na,séa lion\n9\u202fAM.png,séa\u00a0lion\nc,\u200bse\u0301a lion\n"
    found = read(tmp_path, content, {"file": str, "label": str})
    assert found == {"file": ["a", "9\u202fAM.png", "c"], "label": ["séa lion"] * 3}
    assert len(notes) == 1 and ":3: file is '9\\u202fAM.png', which only looks like" in notes[0]


texts = st.text('ab ,;\t|"é\n', min_size=1, max_size=6).filter(lambda text: text == text.strip())
rows = st.tuples(texts, st.floats(-1e9, 1e9), st.integers(-(10**18), 10**18))


@settings(derandomize=True, deadline=None, database=None, max_examples=60)
@given(st.lists(rows, min_size=1, max_size=5), st.sampled_from(",;\t|"), st.sampled_from(".,"))
def test_whatever_a_csv_writer_wrote_comes_back(tmp_path_factory, table, delimiter, mark):
    table = [*table, ("a", 0.5, 1)]
    folder = tmp_path_factory.mktemp("table")
    with (folder / "b.csv").open("w", newline="", encoding="utf-8") as file:
        cells = [(name, repr(weight).replace(".", mark), count) for name, weight, count in table]
        csv.writer(file, delimiter=delimiter).writerows([COLUMNS, *cells])
    found = read(folder, (folder / "b.csv").read_bytes())
    assert list(zip(*found.values(), strict=True)) == table
