"""Text files as people save them."""

import gzip
import logging

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from ringleader.configs.errors import UsageError
from ringleader.configs.reading.text import read_lines, read_text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-32"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_a_list_reads_alike_however_it_was_saved(tmp_path, encoding, end):
    (path := tmp_path / "a").write_bytes(end.join(["# x", "é  ", "", '"a b"']).encode(encoding))
    assert read_lines(path) == [(2, "é"), (4, "a b")]


MARKED = ["utf-8-sig", "utf-16", "utf-32"]
UNMARKED = ["utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"]
anything = st.characters(codec="utf-8", exclude_characters="\0\r\ufeff")


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("text") / "a"

    def read(raw):
        path.write_bytes(raw)
        return read_text(path, 1 << 30)

    return read


@given(st.text(anything), st.sampled_from(["utf-8", *MARKED]))
@example("🙂🙃", "utf-8")
@example("+/v8 # coding: cp1252 é", "utf-8")
@example("€€€;±;½\x1a", "utf-8")
def test_any_text_in_utf_8_or_with_a_mark_reads_as_written(read, text, encoding):
    assert read(text.encode(encoding)) == text


@pytest.mark.parametrize("encoding", UNMARKED)
@pytest.mark.parametrize(
    "text", ["a: 1\n", "猫: 1\n", "猫,犬\n1,2\n", "猫.jpg,cat\n", "кошка.jpg,🙂\n", "name: Zoë\n"]
)
def test_wide_text_needs_no_mark_whatever_it_begins_with(read, text, encoding):
    assert read(text.encode(encoding)) == text


@given(st.lists(st.text("aZ1 ,;éÉßñø°€µ–“", max_size=3)))  # noqa: RUF001
@example([])
def test_windows_1252_reads_as_written(read, cells):
    text = "name: Zoë\n" + ";".join(cells)
    assert read(text.encode("cp1252")) == text


def test_a_file_read_as_windows_1252_is_named_once(tmp_path, monkeypatch):
    notes = []
    monkeypatch.setattr(logging.getLogger("ringleader"), "warning", notes.append)
    (tmp_path / "a").write_bytes("café\n".encode())
    (tmp_path / "b").write_bytes("1.jpg,кошка\n".encode("cp1251"))
    for name in "abb":
        read_text(tmp_path / name)
    assert notes == [f"note: {tmp_path / 'b'} is not UTF-8; it is read as Windows-1252"]


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16-be"])
def test_one_accent_at_the_end_of_a_large_file_decides(read, encoding):
    text = "1.jpg,0\n" * 1_300_000 + "é,1\n"
    same = read(text.encode(encoding)) == text
    assert same


@pytest.mark.parametrize("text", ["file,label\na.jpg,1\n" + "\0" * n for n in (1, 2, 3, 512)])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_padding_does_not_change_the_encoding(read, text, encoding):
    assert read(text.encode(encoding)) == text


@pytest.mark.parametrize(
    "raw",
    [
        gzip.compress(bytes(range(256)), mtime=0),
        "name: a\n".encode("utf-16")[:-1],
        b"name: \x81\n",
        # Without a mark, these are too short or too padded to tell.
        "a\nb\n".encode("utf-16-le"),
        "一.jpg,ねこ\n".encode("utf-16-be"),
        ("file,label\na.jpg,1\n" + "\0" * 512).encode("utf-16-le"),
    ],
)
def test_bytes_whose_encoding_cannot_be_told_are_refused(read, raw):
    with pytest.raises(UsageError, match="save it as UTF-8"):
        read(raw)


def test_a_file_past_the_limit_is_refused(tmp_path):
    (path := tmp_path / "a").write_bytes(b"a" * ((1 << 20) + 1))
    with pytest.raises(UsageError, match="larger than the limit of 1 MiB"):
        read_text(path)
