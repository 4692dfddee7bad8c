"""Data for the tasks in fixtures/serving.py, and what their network computes, in NumPy."""

import csv

import numpy as np

from tests.fixtures import problem


def write_split(folder, split, count, labels=True):
    arrays = problem.examples(split, count)
    arrays["name"] = np.array([f"=cmd|{number}" for number in range(count)])
    if not labels:
        del arrays["y"]
    folder.mkdir(exist_ok=True)
    np.savez(folder / f"{split}.npz", **arrays)
    return arrays


def random_weights(seed=0):
    """By checkpoint key, with moving averages that differ from the weights."""
    random = np.random.default_rng(seed)
    trained = {"hidden/kernel": (8, 6), "hidden/bias": 6, "norm/gamma": 6, "norm/beta": 6}
    trained |= {"out/kernel": (6, 1), "out/bias": 1}
    shapes = {f"{kind}/model/{k}": v for kind in ("model", "average") for k, v in trained.items()}
    shapes |= {f"model/model/norm/moving_{name}": 6 for name in ("mean", "variance")}
    return {key: random.uniform(0.1, 1, shape).astype("float32") for key, shape in shapes.items()}


def forward(tensors, x):
    def weight(name):
        return tensors.get(f"average/model/{name}", tensors[f"model/model/{name}"])

    hidden = x @ weight("hidden/kernel") + weight("hidden/bias") - weight("norm/moving_mean")
    hidden *= weight("norm/gamma") / np.sqrt(weight("norm/moving_variance") + 1e-3)
    return (2 * (hidden + weight("norm/beta")) @ weight("out/kernel") + weight("out/bias"))[:, 0]


def read_csv(path):
    with open(path, newline="") as file:
        return list(csv.DictReader(file))
