import subprocess
import sys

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
