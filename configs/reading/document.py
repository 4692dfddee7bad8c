"""YAML read into plain data that remembers the file and line of every key.

Scalars follow YAML 1.2 and not PyYAML's 1.1: `1e-3` is a number, while `no`, `12:00:00` and
`0123` are text. Tags are refused, so nothing in a file or an override is ever run.
"""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from ringleader.configs.errors import UsageError
from ringleader.configs.reading.text import MAX_BYTES, read_text

MAX_DEPTH = 32
MAX_VALUES = 100_000

Key = tuple[str | int, ...]

_INT = re.compile(r"[-+]?(0|[1-9]\d{0,30}|[1-9]\d{0,2}(_\d{3}){1,9})")
_FLOAT = re.compile(r"[-+]?((\d+\.\d*|\.\d+)([eE][-+]?\d+)?|\d+[eE][-+]?\d+)")
# Text that is pasted from a web page brings no-break spaces to where YAML needs plain ones.
_LAYOUT = re.compile(r"^[ \xa0]*(?:-[ \xa0]+)*(?:[\w.-]+:[ \xa0]+)?")
_OVERRIDE = "override"  # in place of a file and line
_WORDS = {"": None, "~": None, "null": None, "true": True, "false": False}


class WrittenInt(int):
    """A number that keeps its spelling, for the settings that turn out to be text."""

    text: str


class WrittenFloat(float):
    """A number that keeps its spelling: a run named 1.10 is not 1.1."""

    text: str


@dataclass
class Document:
    data: dict[str, Any] = field(default_factory=dict)
    origins: dict[Key, str] = field(default_factory=dict)

    def where(self, key: Key) -> str:
        """The `file:line` of a key, or of the nearest section around it that was written."""
        for length in range(len(key), -1, -1):
            if key[:length] in self.origins:
                return self.origins[key[:length]]
        return "config"

    def error(self, key: Key, message: str) -> UsageError:
        return UsageError(f"{self.where(key)}: {dotted(key)}: {message}")


def dotted(key: Key) -> str:
    return ".".join(str(part) for part in key)


def read_document(path: Path) -> Document:
    reader = _Reader(str(path), numbered=True)
    data = reader.read(read_text(path), ())
    if not isinstance(data, dict | None):
        raise UsageError(f"{path}:1: expected settings in the form `key: value`")
    return Document(data or {}, {(): str(path), **reader.origins})


def read_value(text: str, key: Key) -> Document:
    """A document that sets one key to a value typed on the command line."""
    reader = _Reader(f"{_OVERRIDE}: {dotted(key)}", numbered=False)
    # Only quotes and brackets bring in YAML, so that `description=try #2: wider` stays whole.
    structured = text.lstrip().startswith(("[", "{", '"', "'"))
    data = reader.read(text, key) if structured else _scalar(text.strip())
    for part in reversed(key):
        data = {part: data}
    keys = [*(key[:n] for n in range(1, len(key) + 1)), *reader.origins]
    return Document(data, dict.fromkeys(keys, _OVERRIDE))


def dump(data: dict[str, Any]) -> str:
    """YAML that `read_document` reads back unchanged."""
    return yaml.dump(data, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=1 << 30)


def _scalar(text: str) -> Any:
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    for pattern, kind in ((_INT, WrittenInt), (_FLOAT, WrittenFloat)):
        if pattern.fullmatch(text):
            number = kind(text)
            number.text = text
            return number
    return text


class _Dumper(yaml.SafeDumper):
    def represent_text(self, text: str) -> yaml.ScalarNode:
        plain = text.isprintable() and text != "<<" and isinstance(_scalar(text), str)
        return self.represent_scalar("tag:yaml.org,2002:str", text, style=None if plain else '"')


_Dumper.add_representer(str, _Dumper.represent_text)


class _TooManyValues(Exception):
    pass


class _Loader(yaml.BaseLoader):
    """Gives up at the limit, since parsing all of a huge file would take a long time."""

    _nodes = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        is_key = parent is not None and index is None
        self._nodes += not is_key
        if self._nodes > MAX_VALUES:
            raise _TooManyValues
        return super().compose_node(parent, index)


class _Reader:
    def __init__(self, name: str, numbered: bool) -> None:
        self.origins: dict[Key, str] = {}
        self._name = name
        self._numbered = numbered
        self._values = self._characters = 0

    def read(self, text: str, key: Key) -> Any:
        # PyYAML stumbles over a tab even at the end of a line, where it means nothing.
        lines = [line.rstrip(" \t\xa0") for line in text.split("\n")]
        text = "\n".join(
            _LAYOUT.sub(lambda part: " ".join(part[0].split("\xa0")), x) for x in lines
        )
        try:
            node = yaml.compose(text, Loader=_Loader)
        except yaml.MarkedYAMLError as error:
            line = error.problem_mark.line if error.problem_mark else 0
            problem = f"{error.context or 'invalid YAML'}: {error.problem}"
            if "'\\t'" in problem:
                problem = "YAML does not allow a tab here; use spaces"
            elif lines[line : line + 1] and lines[line].startswith("```"):
                problem = "``` is Markdown and no part of the file; remove such lines"
            elif "alias" in problem:
                problem += '; quote text that begins with *, as in "*norm*"'
            elif error.problem == "mapping values are not allowed here":
                problem = "a colon is out of place; check the indentation, or quote the text"
            raise UsageError(f"{self._at(line)}: {problem}") from None
        except yaml.reader.ReaderError as error:
            line = text.count("\n", 0, error.position)
            raise UsageError(f"{self._at(line)}: a control character is not allowed") from None
        except (ValueError, OverflowError):  # from PyYAML's chr()
            raise UsageError(f"{self._name}: a \\U escape names no character") from None
        except _TooManyValues:
            raise UsageError(f"{self._name}: more than {MAX_VALUES:,} values") from None
        except RecursionError:
            raise UsageError(f"{self._name}: nested more than {MAX_DEPTH} deep") from None
        return None if node is None else self._convert(node, key)

    def _at(self, line: int) -> str:
        return f"{self._name}:{line + 1}" if self._numbered else self._name

    def _convert(self, node: yaml.Node, key: Key) -> Any:
        here = self._at(node.start_mark.line)
        self._values += 1
        if len(key) > MAX_DEPTH:
            raise UsageError(f"{here}: nested more than {MAX_DEPTH} deep")
        if self._values > MAX_VALUES:
            raise UsageError(f"{here}: more than {MAX_VALUES:,} values once aliases are expanded")
        if node.tag.removeprefix("tag:yaml.org,2002:") not in ("str", "seq", "map"):
            raise UsageError(f"{here}: YAML tags such as {node.tag} are not supported")
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, key)
        if isinstance(node, yaml.SequenceNode):
            for index, item in enumerate(node.value):
                self.origins[(*key, index)] = self._at(item.start_mark.line)
            return [self._convert(item, (*key, index)) for index, item in enumerate(node.value)]
        assert isinstance(node, yaml.ScalarNode)
        return node.value if self._counted(node).style else _scalar(node.value)

    def _counted(self, node: yaml.ScalarNode) -> yaml.ScalarNode:
        self._characters += len(node.value)
        if self._characters > MAX_BYTES:
            limit = f"{MAX_BYTES >> 20} MiB of text"
            here = self._at(node.start_mark.line)
            raise UsageError(f"{here}: more than {limit} once aliases are expanded")
        return node

    def _mapping(self, node: yaml.MappingNode, key: Key) -> dict[str, Any]:
        inherited: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for name_node, value_node in node.value:
            here, name = self._at(name_node.start_mark.line), name_node.value
            if not isinstance(name, str):
                raise UsageError(f"{here}: a key must be a plain name")
            self._counted(name_node)
            if node.flow_style and not name_node.style and value_node.value == "":
                _refuse_slip(here, name)
            if name == "<<" and not name_node.style:
                many = isinstance(value_node, yaml.SequenceNode)
                for base_node in value_node.value if many else [value_node]:
                    # An alias of the enclosing mapping would never get deeper under `key` itself.
                    base = self._convert(base_node, (*key, name))
                    if not isinstance(base, dict):
                        raise UsageError(f"{here}: << needs a mapping to merge")
                    inherited = base | inherited
            elif name in own:
                first = self.origins[(*key, name)]
                raise UsageError(f"{here}: duplicate key {dotted((*key, name))}; first at {first}")
            else:
                self.origins[(*key, name)] = here
                own[name] = self._convert(value_node, (*key, name))
        return inherited | own


def _refuse_slip(here: str, name: str) -> None:
    """Between braces, YAML makes a key with no value of what was meant as part of a value."""
    if name[:1].isdigit():
        raise UsageError(f"{here}: the comma before {name} ends a value; write decimals as 0.5")
    if ":" in name:
        raise UsageError(f"{here}: {name} needs a space after its colon")
