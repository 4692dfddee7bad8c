"""Ringleader installed into environments that already hold a TensorFlow, as a centre's do."""

import json

import pytest

from tests.rigs.product import ringleader
from tests.rigs.stacks import Venv, copy_checkout, stacks, train_quickstart_and_fit

__all__ = ["stacks"]

# All that leans on private names, on Horovod's patches, or on a release's checkpoints.
VERSION_BOUND = [
    *(
        f"tests/unit/trainer/test_{name}.py"
        for name in (
            "compat",
            "compat_inputs",
            "compat_losses",
            "importing",
            "stages",
            "compile_plan",
            "global_batch",
            "fingerprints",
        )
    ),
    *(f"tests/unit/trainer/data/test_{name}.py" for name in ("maps", "precomputed")),
    *(f"tests/unit/trainer/test_{name}.py" for name in ("state", "warm_start", "export", "dropin")),
    "tests/unit/trainer/test_onednn.py::test_every_trace_of_an_accumulated_max_pool_has_the_true_gradient",
    *(f"tests/ranks/test_{name}.py" for name in ("equivalence", "existing_scripts", "release")),
    *(f"tests/ranks/test_horovod_{name}.py" for name in ("keras", "keras_2")),
]


@pytest.fixture(scope="module", params=["2.16", "2.21"])
def installed(request, stacks, tmp_path_factory):
    tensorflow = request.param
    venv = Venv(stacks / f"tensorflow-{tensorflow}", f"tensorflow=={tensorflow}.*")
    venv.pip("--upgrade", "--no-deps", "keras<3.17")  # another test leaves the oldest
    before = venv.versions()
    venv.pip(copy_checkout(tmp_path_factory.mktemp("source") / "ringleader"))
    assert all(venv.versions()[name] == before[name] for name in ("tensorflow", "numpy", "keras"))
    return venv, tensorflow


def test_after_a_plain_pip_install_the_quickstart_and_fit_train(installed, tmp_path):
    venv, tensorflow = installed
    assert train_quickstart_and_fit(venv.ringleader, tmp_path)["tensorflow"].startswith(tensorflow)


def test_what_depends_on_the_version_passes_its_tests(installed, tmp_path):
    venv, tensorflow = installed
    oldest = ["keras==3.11.0"] * (tensorflow == "2.16")
    venv.pip(f"tf-keras=={tensorflow}.*", "scikit-image", f"tensorflow=={tensorflow}.*", *oldest)
    venv.ringleader("setup").expect(0)
    venv.pytest(tmp_path / "inner", *VERSION_BOUND)


def test_beside_a_sites_tensorflow_cpu_and_stock_horovod_neither_is_replaced(stacks, tmp_path):
    site = Venv(stacks / "site", "tensorflow-cpu==2.16.*").with_stock_horovod()
    venv, source = Venv(tmp_path / "mine"), copy_checkout(tmp_path / "source")
    (venv.packages / "site.pth").write_text(str(site.packages))  # as --system-site-packages does
    before = site.versions()
    ringleader(source / "scripts" / "install_beside.py", program=venv.python).expect(0)
    assert site.versions() == before
    assert not [
        name for name in venv.versions() if name.startswith(("tensorflow", "horovod", "numpy"))
    ]

    def warnings():
        found = json.loads(venv.ringleader("doctor", "--json", cwd=tmp_path).stdout)
        return [each["text"] for each in found if each["level"] in ("warning", "problem")]

    (warning,) = [text for text in warnings() if "NumPy 1" not in text]
    assert "Ringleader's own trainer is not affected" in warning
    assert train_quickstart_and_fit(venv.ringleader, tmp_path)["horovod"] == "0.28.1"
    venv.pytest(tmp_path / "inner", "tests/ranks/test_equivalence.py", "-k", "single_process")

    venv.pip("--no-deps", "tensorflow==2.16.*")
    assert f"{venv.packages}/tensorflow hides {site.packages}/tensorflow" in warnings()
