"""A metric that is minimised by mistake would stop early and keep the worst checkpoint."""

import pytest
from typer.testing import CliRunner

from ringleader.configs.loader import load
from ringleader.configs.schema import Validate
from ringleader.launcher.cli.app import make_app
from ringleader.trainer.building.built_task import BuiltTask
from ringleader.trainer.evaluation.splits import mode_warnings


@pytest.mark.parametrize("metric", ["accuracy", "top5_acc", "macro_F1", "recall@1", "mIoU"])
def test_minimising_a_score_gets_a_warning(metric):
    (warning,) = mode_warnings(Validate(metric=metric))
    assert f"the lowest {metric} counts as the best" in warning
    assert mode_warnings(Validate(metric=metric, mode="max")) == []
    assert mode_warnings(Validate(metric=metric, every=None)) == []


@pytest.mark.parametrize("metric", ["loss", "mae", "ssim_loss", "inaccuracy", "accel_error"])
def test_minimising_an_error_gets_none(metric):
    assert mode_warnings(Validate(metric=metric)) == []


def test_a_new_project_warns_only_once_its_mode_is_min(tmp_path):
    assert CliRunner().invoke(make_app(), ["init", str(tmp_path)]).exit_code == 0
    config = tmp_path / "config.yaml"
    assert BuiltTask(load(config, []), 0, 1, 1).warnings == []
    (warning,) = BuiltTask(load(config, ["validate.mode=min"]), 0, 1, 1).warnings
    assert "set validate.mode=max" in warning
