"""The examples of docs/global-batch.md, in full."""

import pytest

from tests.rigs.product import CHECKOUT, Run, ringleader


@pytest.mark.parametrize(
    ("example", "metric", "low", "high"),
    [("language_model", "bits_per_byte", 1.5, 2.5), ("contrastive", "recall_at_1", 0.55, 0.7)],
)
def test_it_reaches_its_result_without_a_warning(tmp_path, example, metric, low, high):
    run, config = Run(tmp_path / "run"), CHECKOUT / "examples" / f"{example}.yaml"
    said = ringleader("run", config, "-n2", "--run-dir", run).expect(0).output
    assert low < run.rows("test")[-1][metric] < high
    assert "warning:" not in said
