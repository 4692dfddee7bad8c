"""The examples that the manual names, in full."""

import runpy

import numpy as np

from ringleader.trainer import read_idx
from tests.rigs.product import CHECKOUT, Run, ringleader, write_config


def final_test(folder, example):
    run, config = Run(folder / "run"), CHECKOUT / "examples" / f"{example}.yaml"
    assert "warning:" not in ringleader("run", config, "-n2", "--run-dir", run).expect(0).output
    return run.rows("test")[-1]


def byte_pairs(split):
    """How often each byte follows each other in the language model's data, without padding."""
    rows = runpy.run_path(f"{CHECKOUT}/examples/language_model.py")["pieces"](split, 64)
    counts = np.zeros((256, 256))
    np.add.at(counts, (rows[:, :-1], rows[:, 1:]), 1)
    return counts[:, 1:]


def bigram_bits():
    """On the test split, with add-0.01 smoothing."""
    smoothed = byte_pairs("train") + 0.01
    bits = -np.log2(smoothed / smoothed.sum(1, keepdims=True))
    return float(np.average(bits, weights=byte_pairs("test")))


def halves(name):
    images = read_idx(f"/usr/share/datasets/fashion-mnist/{name}-images-idx3-ubyte.gz") / 255
    return np.stack([images[:, :12], images[:, 16:]]).reshape(2, len(images), -1)


def cca_recall(dimensions=64, among=256):
    """Recall@1 by the cosine of the halves' first canonical variates, in whole test batches."""
    train = halves("train")[:, :-5000]
    mean = train.mean(1, keepdims=True)
    bases, triangles = np.linalg.qr(train - mean)
    left, _, right = np.linalg.svd(bases[0].T @ bases[1])
    directions = np.linalg.solve(triangles, np.stack([left, right.T])[..., :dimensions])
    variates = (halves("t10k")[:, : 10_000 // among * among] - mean) @ directions
    variates /= np.linalg.norm(variates, axis=-1, keepdims=True)
    tops, bottoms = variates.reshape(2, -1, among, dimensions)
    return float(np.mean(np.argmax(tops @ bottoms.swapaxes(1, 2), -1) == np.arange(among)))


def test_the_language_model_beats_bigrams(tmp_path, record_property):
    test, baseline = final_test(tmp_path, "language_model"), bigram_bits()
    record_property("test", test)
    record_property("bigrams' bits a byte", baseline)
    record_property("training bytes", int(byte_pairs("train").sum()))
    assert 1.5 < test["bits_per_byte"] < min(2.5, baseline - 1)


def test_the_contrastive_towers_beat_linear_cca(tmp_path, record_property):
    test, baseline = final_test(tmp_path, "contrastive"), cca_recall()
    record_property("test", test)
    record_property("linear CCA's recall@1", baseline)
    assert max(0.55, 2 * baseline) < test["recall_at_1"] < 0.7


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
