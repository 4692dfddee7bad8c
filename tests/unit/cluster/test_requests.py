"""How the launcher spells a request, how the trainer reads it, and what comes back."""

import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from ringleader.cluster import requests as r
from ringleader.cluster.answers import CheckAnswer, as_line, find_answer
from ringleader.cluster.run.json_record import DamagedRecord
from ringleader.configs.errors import ApiError, DataError, UsageError
from ringleader.trainer import entry
from tests.rigs.product import FIXTURES

ODD = '-it\'s a "$name" \udcff'
RUN = Path("/recorded/project/runs/train")


def test_a_request_is_spelt_with_its_protocol_and_its_fields():
    assert r.EvaluateRequest(Path("/r"), "test", every=2, per_example=True).arguments() == [
        *("--protocol=1", "--request=evaluate", "--run=/r", "--split=test"),
        *("--checkpoint=latest", "--every=2", "--per-example"),
    ]


def test_the_released_command_line_trains():
    found = r.parse(["run.yaml", "seed=1", "--run-dir", "here", "name=x"])
    assert found == (r.TrainRequest(), "run.yaml", ["seed=1", "name=x"], "here")


def test_a_batch_script_may_append_a_sites_words():
    site = ["--site-prefix=apptainer", "--site-prefix=--nv", "--site-python=python3"]
    found = r.parse(["c.yaml", "--run-dir", "d", *r.CommandRequest().arguments(), *site])
    assert found.request == r.CommandRequest("python3", ("apptainer", "--nv"))


@pytest.mark.parametrize(
    "question",
    [
        r.CheckQuestion((ODD, "a=[1, 2]"), 4, Path(ODD), horovod=True),
        r.ParamsQuestion(((ODD, "a=1"), ("b",)), partial=True),
        r.ExportQuestion(("c",), Path("r"), "best", Path(ODD), model="a/b"),
        r.PackQuestion(Path("s"), Path("t"), 1, 95, 0, lossless=("*", ODD)),
    ],
)
def test_a_question_arrives_as_it_was_asked(question):
    assert r.parse(question.arguments()).request == question


@pytest.mark.parametrize("newer", ["--protocol=2", "--request=serve"])
def test_a_newer_launchers_request_is_refused_before_its_options_are_read(newer, capsys):
    assert entry.main(["quickstart", newer, "--unheard-of=1"]) == 2
    assert "speaks protocols up to 1" in capsys.readouterr().err


def test_every_kind_has_a_record_and_its_work():
    assert set(r.Kind) == set(r.REQUESTS) == {*entry.WORK, r.Kind.COMMAND, r.Kind.MEASURE_SCRIPT}


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("command", r.CommandRequest()),
        ("evaluate", r.EvaluateRequest(RUN, "validation", "latest")),
        ("predict", r.PredictRequest(RUN, "test", "latest")),
        ("scale", r.MeasureRequest(warmup=10, steps=2)),
        ("doctor", r.ExamineRequest()),
    ],
)
def test_a_released_scripts_call_becomes_its_request(script, expected, monkeypatch):
    text = (FIXTURES / "release-0.1.0" / "scripts" / f"{script}.sbatch").read_text()
    module, *words = shlex.split(re.search(r'"\$code" -m (.*)\)', text)[1])
    monkeypatch.setattr(entry, "main", r.parse)
    monkeypatch.setattr(sys, "argv", ["", *words])
    with pytest.raises(SystemExit) as ending:
        runpy.run_module(module, run_name="__main__")
    assert ending.value.code == (expected, "$config", [], "$run")


def test_the_entry_imports_nothing_heavy():
    code = "import sys, ringleader.trainer.entry; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"numpy", "tensorflow", "keras", "horovod", "mpi4py"} & set(loaded)


def test_an_answer_is_found_among_other_output():
    answer = CheckAnswer(examples={"train": 3}, warnings=[f"two\nlines {ODD}"])
    assert find_answer(f"noise\n{as_line(answer)}\nmore", CheckAnswer) == answer
    assert find_answer("noise", CheckAnswer) is None


@pytest.mark.parametrize(
    ("raised", "expected"),
    [(DataError, DataError), (ApiError, ApiError), (DamagedRecord, UsageError)],
)
def test_a_refusal_keeps_its_type(raised, expected):
    with pytest.raises(UsageError) as caught:
        find_answer(as_line(raised(ODD)), CheckAnswer)
    assert (caught.type, str(caught.value)) == (expected, ODD)
