"""Host lists, host files, and ranks by host. tests/slurm/test_ssh.py compares with scontrol."""

import pytest

from ringleader.cluster.hosts import MAX_HOSTS, distribute, expand, parse_hosts, read_hostfile
from ringleader.configs.errors import UsageError


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("n[009-011],b04-[09-10]", "n009 n010 n011 b04-09 b04-10"),
        ("n[8-10,03]", "n8 n9 n10 n03"),
        ("r[1-2]n[1-2]", "r1n1 r1n2 r2n1 r2n2"),
        ("n[1-2].ib a,,a", "n1.ib n2.ib a a"),
    ],
)
def test_a_host_list_expands(text, names):
    assert expand(text) == names.split()


@pytest.mark.parametrize("text", ["n[1-2", "n1]", "n[]", "n[3-1]", "n[a-b]", "n[1,]", "n[[1]]"])
def test_a_malformed_host_list_is_refused(text):
    with pytest.raises(UsageError):
        expand(text)


@pytest.mark.parametrize(
    "text", ["n[1-999999999999]", "a[1-9999]b[1-9999]c[1-9999]", f"n[1-{MAX_HOSTS}],one-more"]
)
def test_a_huge_host_list_is_refused_before_it_is_made(text):
    assert len(expand(f"n[1-{MAX_HOSTS}]")) == MAX_HOSTS
    with pytest.raises(UsageError, match="at most 65,536 hosts"):
        expand(text)


def test_the_option_takes_ranges_and_adds_up_repeats():
    assert parse_hosts("n[1,2]:4, a,a,b:1").slots == {"n1": 4, "n2": 4, "a": 2, "b": 1}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "text",
    [
        "# Open MPI\na slots=2 max_slots=8\n\n\tb\tslots = 1  # the old one\n",
        "a:2\r\nb:1",
        "a\nb\na\n",
        "a max-slots=2\nb\n",
    ],
)
def test_each_form_of_host_file_is_read(tmp_path, text, encoding):
    (tmp_path / "hosts").write_bytes(text.encode(encoding))
    assert list(read_hostfile(tmp_path / "hosts").slots.items()) == [("a", 2), ("b", 1)]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("b slots=0", "whole number from 1"),
        ("b:two", "not 'two'"),
        ("b solts=2", "'solts=2' is not understood"),
        ("b:2 slots=2", "given twice"),
        ("b,c slots=2", "one host a line"),
        ("me@b", "~/.ssh/config"),
        ("-v", "not a host name"),
        ("$(b)", "not a host name"),
        (f"n[1-{MAX_HOSTS}]", "at most"),
    ],
)
def test_a_mistake_in_a_host_file_is_given_with_its_line(tmp_path, line, message):
    (tmp_path / "hosts").write_text(f"a\n{line}\n")
    with pytest.raises(UsageError, match="hosts:2: ") as error:
        read_hostfile(tmp_path / "hosts")
    assert message in str(error.value)


def test_a_host_file_without_hosts_is_refused(tmp_path):
    (tmp_path / "hosts").write_text("# none yet\n")
    with pytest.raises(UsageError, match="names no host"):
        read_hostfile(tmp_path / "hosts")


def test_ranks_fill_hosts_in_turn_or_share_them_evenly():
    assert distribute({"a": 2, "b": 2, "c": 2}, 3) == {"a": 2, "b": 1}
    assert distribute({"a": 1, "b": 1, "c": 1}, 7) == {"a": 3, "b": 2, "c": 2}
