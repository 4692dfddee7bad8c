"""Text files as people save them."""

import pytest

from ringleader.configs.errors import UsageError
from ringleader.configs.reading.text import read_lines, read_text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-32"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_a_list_reads_alike_however_it_was_saved(tmp_path, encoding, end):
    (path := tmp_path / "a").write_bytes(end.join(["# x", "é  ", "", '"a b"']).encode(encoding))
    assert read_lines(path) == [(2, "é"), (4, "a b")]


def test_a_file_past_the_limit_is_refused(tmp_path):
    (path := tmp_path / "a").write_bytes(b"a" * ((1 << 20) + 1))
    with pytest.raises(UsageError, match="larger than the limit of 1 MiB"):
        read_text(path)
