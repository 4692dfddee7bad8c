"""Seeded properties of the parsers that we wrote. Tables, binary headers, the order of the data
and bash's quoting have theirs beside their other tests."""

import json
import shlex
from contextlib import suppress
from fractions import Fraction

from hypothesis import given, settings
from hypothesis import strategies as st

from ringleader.cluster import hosts
from ringleader.configs import units
from ringleader.configs.errors import UsageError
from ringleader.configs.loader import load
from ringleader.configs.reading.document import dump, read_document, read_value
from ringleader.launcher.backends.slurm.script.quoting import directive
from ringleader.launcher.cli.command_line import rewrite
from ringleader.launcher.commands.sweep.grid import split_values

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=60)

TRAPS = ["no", "0123", "1e3", "1:30", "null", "~", "", "a: b", "- a", "#", "<<", "\xa0", "1,5"]
texts = st.sampled_from(TRAPS) | st.text(" \t\n\xa0\x85'\"\\#:,-[]{}&*!é😀a1.", max_size=8)
finite = st.floats(allow_nan=False, allow_infinity=False)
values = st.recursive(
    st.none() | st.booleans() | st.integers(-(10**20), 10**20) | finite | texts,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3),
    max_leaves=6,
)


def jumble(*pieces):
    return st.lists(st.sampled_from(pieces), max_size=12).map("".join)


@seeded
@given(st.dictionaries(texts, values, max_size=3))
def test_yaml_that_we_write_reads_back(tmp_path_factory, data):
    path = tmp_path_factory.getbasetemp() / "written.yaml"
    path.write_text(dump(data), "utf-8")
    assert json.dumps(read_document(path).data) == json.dumps(data)


@seeded
@given(
    jumble(*"[]{},:'\"\n\t&*!|>?#a1 ", "<<: ", "- ", "\n  ", "&a ", "*a", ": "),
    st.sampled_from(["params.a", "train", "train.length", "resources.time", "init_from", "task"]),
)
def test_any_override_is_taken_or_refused(text, key):
    try:
        assert load("quickstart", [f"{key}={text}"]).config.name == "quickstart"
    except UsageError as error:
        assert str(error).startswith("override: ") and key in str(error)


@seeded
@given(st.integers(0, 99), st.integers(0, 23), st.integers(0, 59), st.integers(0, 59))
def test_each_of_slurms_spellings_of_time(day, hour, minute, second):
    spellings = {
        f"{minute}": (0, 0, minute, 0),
        f"{minute}:{second}": (0, 0, minute, second),
        f"{hour}:{minute:02}:{second:02}": (0, hour, minute, second),
        f"{day}-{hour}": (day, hour, 0, 0),
        f"{day}-{hour}:{minute}": (day, hour, minute, 0),
        f"{day}-{hour:02}:{minute:02}:{second:02}": (day, hour, minute, second),
    }
    for text, (d, h, m, s) in spellings.items():
        seconds = ((d * 24 + h) * 60 + m) * 60 + s
        assert units.parse_time_limit(read_value(text, ("t",)).data["t"]) == seconds
        assert units.parse_time_limit(units.slurm_time(seconds)) == seconds
        assert units.parse_seconds(units.format_seconds(seconds)) == seconds


@seeded
@given(st.integers(1, 10**9), st.sampled_from(["epochs", "Epoch", "s", "MIN", "h"]))
def test_a_duration_is_exact_and_survives_being_written(thousandths, unit):
    duration = units.Duration.parse(f"{thousandths // 1000}.{thousandths % 1000:03} {unit}")
    assert duration.amount == Fraction(thousandths, 1000) * {"MIN": 60, "h": 3600}.get(unit, 1)
    assert units.Duration.parse(str(duration)) == duration


@seeded
@given(st.integers(1, 10**6), st.sampled_from(["", "M", "g", "GB", " GiB", "T"]))
def test_memory(amount, unit):
    power = "mgt".index(unit.strip().lower()[:1] or "m")
    assert units.parse_megabytes(f"{amount}{unit}") == amount << 10 * power


@seeded
@given(st.lists(st.tuples(st.integers(0, 120), st.integers(0, 4)), min_size=1), st.integers(1, 4))
def test_a_host_list_names_each_number_of_its_ranges(spans, width):
    inside = ",".join(f"{first:0{width}}-{first + more:0{width}}" for first, more in spans)
    numbers = [first + step for first, more in spans for step in range(more + 1)]
    assert hosts.expand(f"n[{inside}].ib") == [f"n{str(n).zfill(width)}.ib" for n in numbers]


@seeded
@given(jumble(*"[]-,: =@$\n09n", "slots=", "[1-3]"))
def test_any_hosts_are_plain_names_or_refused(text):
    with suppress(UsageError):
        for name, slots in hosts.parse_hosts(text).slots.items():
            assert shlex.quote(name) == name and name[0] != "-" and slots > 0


@seeded
@given(st.lists(values, min_size=1, max_size=4))
def test_a_sweeps_values_come_apart_where_they_were_joined(items):
    written = [json.dumps(item, ensure_ascii=False) for item in items]
    assert split_values(",".join(written)) == written


@seeded
@given(st.lists(texts, max_size=4))
def test_a_commands_words_reach_the_config_unchanged(words):
    config, *overrides = rewrite(["--", "python", "a.py", *words], ())
    assert load(config, overrides).config.command == ["python", "a.py", *words]


@seeded
@given(st.text(" '\"\\#$`=é-a", min_size=1, max_size=8))
def test_a_directives_value_stays_one_word(value):
    # Between double quotes, sbatch reads backslashes as shlex does.
    assert shlex.split(directive([f"--comment={value}"]), comments=True) == [f"--comment={value}"]
