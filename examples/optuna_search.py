"""python examples/optuna_search.py CONFIG TRIALS, for a config that validates an `accuracy`."""

import sys

import optuna

from ringleader import launcher


def objective(trial: optuna.Trial) -> float:
    settings = {
        "train.optimizer.lr": trial.suggest_float("lr", 1e-5, 1e-1, log=True),
        "train.weight_decay": trial.suggest_float("weight_decay", 1e-6, 1e-2, log=True),
    }
    run = launcher.run(sys.argv[1], settings)  # launcher.submit queues it with Slurm
    trial.set_user_attr("run", str(run.path))
    state, reported = None, 0
    while state is None:
        state = run.wait(timeout=1)
        for row in run.metrics("validation")[reported:]:
            trial.report(row["accuracy"], int(row["step"]))
            reported += 1
        if state is None and trial.should_prune():
            run.stop()  # it saves, so it can still be resumed
            raise optuna.TrialPruned
    return run.metrics("validation")[-1]["accuracy"] if state == "finished" else float("nan")


if __name__ == "__main__":
    pruner = optuna.pruners.MedianPruner(n_startup_trials=2)
    study = optuna.create_study(direction="maximize", pruner=pruner)
    study.optimize(objective, n_trials=int(sys.argv[2]))
    print(study.best_value, study.best_params, study.best_trial.user_attrs["run"])
