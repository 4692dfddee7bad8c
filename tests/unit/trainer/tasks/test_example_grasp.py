"""The reader of examples/grasp.py. tests/soak/ trains its model."""

import runpy

import h5py
import numpy as np
import pytest

from ringleader.trainer import UsageError
from tests.fixtures.feeding import trained_on
from tests.fixtures.grasps import BEFORE, DURING, write_grasps
from tests.rigs.product import CHECKOUT

EXAMPLE = runpy.run_path(str(CHECKOUT / "examples" / "grasp.py"))


def grasp(folder):
    task = EXAMPLE["Grasp"]
    return task(task.Params(tower="small", size=32, hidden=8, workers=0), {"data": folder})


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_grasps(tmp_path_factory.mktemp("grasps"), objects=4, attempts=4)


def test_splits_share_no_object_and_are_balanced(folder):
    train, validation = (EXAMPLE["choose_files"](folder, s) for s in ("train", "validation"))
    objects = [{path.name.partition("-")[0] for path in files} for files in (train, validation)]
    assert list(map(len, objects)) == [3, 1] and len(objects[0] | objects[1]) == 4
    assert {*train, *validation} == set(folder.iterdir())
    for files in (train, validation):
        assert sum(path.stem.endswith("-0") for path in files) == len(files) / 2


def test_the_nearest_frames_come_in_rgb_and_cropped_alike(folder):
    task = grasp(folder)
    batch = trained_on(task.data("train"), 1, 18)
    assert (batch["camera"][:, 0] == (10 * BEFORE, 0, 255)).all()
    assert (batch["camera"][:, 1] == (10 * DURING, 0, 255)).all()
    touching = [(batch[n][:, 0] != batch[n][:, 1]).any(axis=(1, 2, 3)) for n in ("left", "right")]
    np.testing.assert_equal(np.logical_and(*touching), batch["held"] == 1)

    task.build()
    assert task.loss(batch, True).loss.shape == (18,)


def test_a_file_that_lacks_a_field_is_named(tmp_path):
    write_grasps(tmp_path, objects=1, attempts=1)
    with h5py.File(tmp_path / "object0-0.hdf5", "a") as file:
        del file["is_gripping"]
    with pytest.raises(UsageError, match=r"object0-0\.hdf5 is not a grasp recording.*is_gripping"):
        grasp(tmp_path).data("train")
