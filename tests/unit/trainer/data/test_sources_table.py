"""CSV tables as people save them."""

import csv

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ringleader.configs.errors import DataError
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
        (CLEAN.encode("cp1252") + b"\x81", "save it as UTF-8"),
    ],
)
def test_what_is_ambiguous_or_wrong_is_named(tmp_path, content, message):
    with pytest.raises(DataError, match=message):
        read(tmp_path, content)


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
