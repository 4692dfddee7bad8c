"""A module that only the job will have is told from a mistake by its type."""

import sys

import pytest

from ringleader.cluster.requests import ParamsQuestion
from ringleader.configs.errors import UsageError
from ringleader.trainer.checking import check_params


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
