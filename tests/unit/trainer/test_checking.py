"""What a check tries of a task, and what it leaves to the job."""

import sys

import pytest

from ringleader.cluster.requests import CheckQuestion, ParamsQuestion
from ringleader.configs.errors import UsageError
from ringleader.trainer.checking import check, check_params
from tests.rigs.product import FIXTURES, write_config


@pytest.mark.parametrize(
    ("code", "partial", "excused"),
    [
        ("import only_in_the_job", True, True),
        ("import only_in_the_job", False, False),
        (
            "try: import only_in_the_job\nexcept ImportError: raise ImportError('get it')",
            True,
            True,
        ),
        ("raise ValueError('ModuleNotFoundError')", True, False),
    ],
)
def test_only_a_missing_module_is_excused(tmp_path, monkeypatch, code, partial, excused):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "needy.py").write_text(code)
    (config := tmp_path / "config.yaml").write_text(f"task: {tmp_path}/needy.py:Task")
    question = ParamsQuestion(((str(config),),), partial)
    if excused:
        assert check_params(question).unchecked == ["the params of the later points"]
    else:
        with pytest.raises(UsageError, match="importing"):
            check_params(question)


SHOWING = """
from tasks import Smooth
class Showing(Smooth):
    def build(self):
        super().build()
        (self.run_dir / "vocabulary.txt").touch()
    def {method}(self, batch):
        return {{"shown": batch["caption"]}}
"""


@pytest.mark.parametrize("method", ["texts", "pictures"])
def test_it_tries_texts_and_pictures_and_begins_no_run_folder(tmp_path, monkeypatch, method):
    monkeypatch.setattr(sys, "path", [*sys.path, str(FIXTURES)])
    (tmp_path / "showing.py").write_text(SHOWING.format(method=method))
    config = write_config(tmp_path, f"{tmp_path}/showing.py:Showing")
    question = CheckQuestion(source=(str(config),), ranks=1, run=tmp_path / "run")
    if method == "texts":
        (warning,) = check(question).warnings
        assert "texts() failed" in warning and 'batch["caption"]' in warning
    else:
        with pytest.raises(KeyError, match="caption"):
            check(question)
    assert not (tmp_path / "run").exists()
