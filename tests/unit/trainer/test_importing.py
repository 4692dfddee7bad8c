import subprocess
import sys

from ringleader.cluster import versions
from ringleader.cluster.versions import OLDEST, too_old
from tests.rigs.product import CHECKOUT

PROGRAM = """
import sys
from ringleader.trainer.process.importing import load_tensorflow
load_tensorflow()
assert not {"matplotlib.pyplot", "scipy.signal"} & sys.modules.keys()
import keras, numpy
keras.visualization.plot_image_gallery(numpy.zeros((1, 4, 4, 3)), path=sys.argv[1])
"""


def test_what_keras_seldom_needs_is_imported_when_it_does(tmp_path):
    subprocess.run([sys.executable, "-c", PROGRAM, tmp_path / "gallery.png"], check=True)
    assert (tmp_path / "gallery.png").read_bytes().startswith(b"\x89PNG")


def test_a_keras_that_cannot_do_without_what_is_put_off_is_imported_all_the_same(tmp_path):
    (tmp_path / "keras.py").write_text("import scipy.signal")
    code = "from ringleader.trainer.compat.lazy_imports import import_keras; import_keras()"
    subprocess.run(
        [sys.executable, "-c", f"{code}; import keras; keras.scipy"], cwd=tmp_path, check=True
    )


def test_an_old_tensorflow_or_keras_2_is_named():
    assert too_old({"tensorflow": "2.16.0rc0", "keras": "3.11.0"}) is None
    assert "tensorflow 2.16 or later" in too_old({"tensorflow": "2.9.1", "keras": "3.16.0"})
    assert "Keras 3, and this is 2.15.0" in too_old({"tensorflow": "2.16.1", "keras": "2.15.0"})
    declared = (CHECKOUT / "pyproject.toml").read_text()
    assert all(f'"{name}>={oldest},' in declared for name, oldest in OLDEST.items())


def test_only_the_keras_that_cannot_save_with_numpy_1_is_warned_of(monkeypatch):
    def warned(keras, numpy):
        monkeypatch.setattr(versions, "version", {"keras": keras, "numpy": numpy}.get)
        return "keras<3.16" in (versions.cannot_save() or "")

    assert warned("3.16.0", "1.26.4")
    assert not warned("3.15.1", "1.26.4") and not warned("3.16.0", "2.0.2")
