"""The command line on a terminal and off it."""

import os
import re
import shutil

from tests.rigs.product import FIXTURES, RINGLEADER, ringleader
from tests.rigs.terminal import on_a_terminal

COLOUR = re.compile(r"\x1b\[(\d+;)*[39]\d")


def test_help_has_colour_only_where_it_is_wanted():
    assert COLOUR.search(on_a_terminal(RINGLEADER, "--help")[1])
    assert not COLOUR.search(on_a_terminal(RINGLEADER, "--help", env={"NO_COLOR": "1"})[1])
    dumb = on_a_terminal(RINGLEADER, "--help", env={"TERM": "dumb"})[1]
    for plain in (dumb.replace("\r", ""), ringleader("run").expect(2).stderr):
        assert "Usage" in plain
        assert re.fullmatch(r"[ -~\n]+", plain)


def test_text_is_printed_in_an_ascii_locale_too(tmp_path):
    run = shutil.copytree(FIXTURES / "format-1", tmp_path / "run")
    text = (run / "config.yaml").read_text().replace('description: ""', "description: café")
    (run / "config.yaml").write_text(text, "utf-8")
    plain = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    assert "café" in ringleader("status", run, env=plain).expect(0).stdout


def test_tab_completes_in_bash(tmp_path):
    (tmp_path / "train.py").touch()
    lines = {
        "swe\tqu\ttrain.batch\t64": "sweep quickstart train.batch_size=64",
        "submit a.yaml a=tr\t--site perl\t": "submit a.yaml a=train.py --site perlmutter",
        "run -- python tr\t": "run -- python train.py",
    }
    # Ctrl-A goes to the start of the completed line, to have it echoed and not run.
    typed = "".join(f"ringleader {line}\x01echo >>lines \n" for line in lines)
    code, drawn = on_a_terminal(
        *("bash", "--norc", "-i"),
        typed=f'eval "$(ringleader --show-completion)"\n{typed}exit\n'.encode(),
        cwd=tmp_path,
        env={"HOME": str(tmp_path), "PATH": f"{os.path.dirname(RINGLEADER)}:{os.environ['PATH']}"},
    )
    assert code == 0, drawn
    completed = (tmp_path / "lines").read_text().splitlines()
    assert completed == [f"ringleader {line}" for line in lines.values()]
