"""The examples that the manual names, in full."""

import runpy

import pytest

from tests.rigs.product import CHECKOUT, Run, ringleader, write_config


@pytest.mark.parametrize(
    ("example", "metric", "low", "high"),
    [("language_model", "bits_per_byte", 1.5, 2.5), ("contrastive", "recall_at_1", 0.55, 0.7)],
)
def test_it_reaches_its_result_without_a_warning(tmp_path, example, metric, low, high):
    run, config = Run(tmp_path / "run"), CHECKOUT / "examples" / f"{example}.yaml"
    said = ringleader("run", config, "-n2", "--run-dir", run).expect(0).output
    assert low < run.rows("test")[-1][metric] < high
    assert "warning:" not in said


def test_the_optuna_search_prunes_a_bad_trial_and_names_the_best_run(tmp_path, monkeypatch):
    import optuna

    script = CHECKOUT / "examples" / "optuna_search.py"
    config = write_config(
        tmp_path,
        "classify",
        params={"channels": []},
        train={"length": 6000},
        validate={"every": 300, "metric": "accuracy", "mode": "max", "examples": 1000},
    )
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.argv", [str(script), str(config)])
    pruner = optuna.pruners.MedianPruner(n_startup_trials=1)
    study = optuna.create_study(direction="maximize", pruner=pruner)
    for lr in (1e-3, 1e-5, 1e-3):  # the third finds its run finished
        study.enqueue_trial({"lr": lr, "weight_decay": 1e-5})
    study.optimize(runpy.run_path(script)["objective"], n_trials=3)
    assert [trial.state.name for trial in study.trials] == ["COMPLETE", "PRUNED", "COMPLETE"]
    good, bad = (Run(trial.user_attrs["run"]) for trial in study.trials[:2])
    assert study.best_value == good.rows("validation")[-1]["accuracy"] > 0.8
    assert list(study.trials[2].intermediate_values) == list(range(300, 6001, 300))
    assert bad.status()["state"] == "stopped" and bad.steps()[-1] < 6000
