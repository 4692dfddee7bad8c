"""Each limit of docs/limits.md that no other file tests: its last good input and its first bad."""

import struct
import zlib

import pytest

from ringleader.cluster.hosts import parse_hosts
from ringleader.configs.errors import UsageError
from ringleader.configs.loader import load
from ringleader.configs.reading import document
from ringleader.launcher.backends.slurm.sites import load_site
from ringleader.trainer.data.images.pillow import to_rgb


def read(folder, text):
    (folder / "a.yaml").write_text(text)
    return document.read_document(folder / "a.yaml").data


def test_nesting(tmp_path):
    assert read(tmp_path, "a: " + "[" * 32 + "]" * 32)
    with pytest.raises(UsageError, match="nested more than 32 deep"):
        read(tmp_path, "a: " + "[" * 33 + "]" * 33)


def test_a_file_of_too_many_values_is_not_parsed_to_its_end(tmp_path, monkeypatch):
    monkeypatch.setattr(document, "MAX_VALUES", 100)
    assert len(read(tmp_path, "".join(f"a{n}: 1\n" for n in range(99)))) == 99
    with pytest.raises(UsageError, match="more than 100 values"):
        read(tmp_path, "a: [" + "1, " * 200 + "@ not YAML")


def test_aliases_cannot_multiply_text(tmp_path):
    def repeated(times):
        return read(tmp_path, f"a: &a {'x' * 1000}\nb: [{'*a, ' * times}]")

    assert len(repeated(1000)["b"]) == 1000
    with pytest.raises(UsageError, match="more than 1 MiB of text once aliases are expanded"):
        repeated(1100)


@pytest.mark.parametrize(("reader", "base"), [(load, "task: classify"), (load_site, "qos: a")])
def test_a_chain_of_extends(tmp_path, reader, base):
    for number in range(18):
        text = f"extends: {number - 1}.yaml" if number else base
        (tmp_path / f"{number}.yaml").write_text(text)
    assert reader(str(tmp_path / "16.yaml"))
    with pytest.raises(UsageError, match=r"more than 16 \w+ extend one another"):
        reader(str(tmp_path / "17.yaml"))
    (tmp_path / "0.yaml").write_text("extends: 2.yaml")
    with pytest.raises(UsageError, match="extend each other"):
        reader(str(tmp_path / "2.yaml"))


def test_one_host():
    assert parse_hosts(f"{'a' * 253}:4096").slots == {"a" * 253: 4096}
    with pytest.raises(UsageError, match="from 1 to 4,096"):
        parse_hosts("a:4097")
    with pytest.raises(UsageError, match="at most 253 characters"):
        parse_hosts(f"{'a' * 253}[1-65536]")


def test_an_images_header_is_not_believed(tmp_path):
    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    header = chunk(b"IHDR" + struct.pack(">IIBBBBB", 178_956_971, 1, 8, 0, 0, 0, 0))
    (tmp_path / "a.png").write_bytes(b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT"))
    with pytest.raises(UsageError, match="limit of 178956970 pixels"):
        to_rgb((tmp_path / "a.png").read_bytes())


def test_many_mistakes_make_a_short_message(tmp_path):
    (tmp_path / "a.yaml").write_text("task: classify\n" + "".join(f"k{n}: 1\n" for n in range(99)))
    with pytest.raises(UsageError, match=r"\nand 79 more$"):
        load(tmp_path / "a.yaml")
