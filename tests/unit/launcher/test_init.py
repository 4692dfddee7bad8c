"""`ringleader init`, and the JSON Schema that it writes. tests/ranks trains the result."""

import json
import re

import pytest

from ringleader.configs.errors import UsageError
from ringleader.configs.loader import load
from ringleader.launcher.commands.init import init
from tests.rigs.release import RELEASES


@pytest.fixture
def project(tmp_path):
    init(tmp_path / "no: 0123")
    return tmp_path / "no: 0123"


def test_the_config_loads_also_with_its_suggestions_taken_up(project):
    path = project / "config.yaml"
    assert load(path).config.name == "no: 0123"
    path.write_text(re.sub(r"(?m)^( *)# ( *[a-z]+:( |$))", r"\1\2", path.read_text()))
    config = load(path).config
    assert (config.resources.time, config.train.schedule.name) == (43200, "cosine")
    assert list(config.paths) == ["data"]


def test_nothing_is_overwritten(tmp_path):
    (tmp_path / "config.yaml").write_text("mine")
    for folder, message in ((tmp_path, "overwrites nothing"), (tmp_path / "config.yaml", "a file")):
        with pytest.raises(UsageError, match=message):
            init(folder)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_the_schema_that_the_config_names_knows_every_key_as_users_write_it(project):
    name = re.match(r"# yaml-language-server: \$schema=(.*)", (project / "config.yaml").read_text())
    schema = json.loads((project / name[1]).read_text())
    assert "required" not in schema and schema["additionalProperties"] is False

    def section(name):
        return schema["$defs"][schema["properties"][name]["$ref"].rpartition("/")[2]]["properties"]

    surface = json.loads((RELEASES[-1] / "surface.json").read_text())
    released = [name.split()[1].split(".") for name in surface if name.startswith("key ")]
    assert {"extends", *(key[0] for key in released)} <= set(schema["properties"])
    assert "validation" not in schema["properties"], "that is Python's name for `validate`"
    for name in ("train", "validate", "resources"):
        keys = {key[1] for key in released if key[0] == name and key[1:]}
        assert len(keys) > 5 and keys <= set(section(name))
    assert section("validate")["mode"]["enum"] == ["min", "max"]
    assert section("watchdog")["timeout"]["default"] == "5 min"
    assert {"type": "string"} in section("resources")["time"]["anyOf"]
